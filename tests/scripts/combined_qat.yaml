model:
  name: bars
  framework: pytorch_fx

quantization:
  approach: quant_aware_training

tuning:
  accuracy_criterion:
    relative: 0.01
  exit_policy:
    timeout: 0
  random_seed: 9527
