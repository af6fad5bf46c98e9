version: 1
framework: pytorch
layers:
  '0':
    type: Linear
    weight:
      dtype: bf16
    activation:
      dtype: bf16
      quant_mode: bf16
  '2':
    type: Linear
    weight:
      dtype: fp32
    activation:
      dtype: fp32
      quant_mode: fp32
