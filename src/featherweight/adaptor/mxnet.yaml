# What MXNet's oneDNN kernels can do. The entry that names the installed version is used, or else `default`.
- version:
    name: [1.9.0, 1.9.1]
  precisions:
    names: int8, fp32
    valid_mixed_precisions: []
  ops:
    int8: [Convolution, FullyConnected]
    fp32: ["*"]
  capabilities:
    int8:
      default:
        weight:
          dtype: [int8]
          scheme: [sym]
          granularity: [per_channel]
          algorithm: [minmax]
        activation:
          dtype: [int8]
          scheme: [sym]
          granularity: [per_tensor]
          algorithm: [minmax, kl, percentile, mse]
  patterns:
    fp32: &fused
      - Convolution + BatchNorm
      - Convolution + Activation
      - Convolution + LeakyReLU
      - Convolution + elemwise_add
      - Convolution + elemwise_add + Activation
      - Convolution + BatchNorm + Activation
      - Convolution + BatchNorm + LeakyReLU
      - Convolution + BatchNorm + elemwise_add
      - Convolution + BatchNorm + elemwise_add + Activation
      - FullyConnected + Activation
    int8: *fused
