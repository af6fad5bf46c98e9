model:
  name: bars
  framework: pytorch_fx

pruning:
  approach:
    weight_compression:
      initial_sparsity: 0.0
      target_sparsity: 0.8
      start_epoch: 0
      end_epoch: 1
      pruners:
        - !Pruner
            prune_type: basic_magnitude
            names: ['fc1.weight']
