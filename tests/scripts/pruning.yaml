model:
  name: bars
  framework: pytorch

pruning:
  train:
    start_epoch: 0
    end_epoch: 4
    iteration: 2
    optimizer:
      SGD:
        learning_rate: 1e-4
        momentum: 0.9
    criterion:
      CrossEntropyLoss:
        reduction: mean
    dataloader:
      batch_size: 4
      dataset:
        dummy:
          shape: [16, 1, 8, 8]
          low: -1.0
          high: 1.0
          label: True
  approach:
    weight_compression:
      initial_sparsity: 0.0
      target_sparsity: 0.75
      start_epoch: 0
      end_epoch: 2
      pruners:
        - !Pruner
            prune_type: basic_magnitude
            names: ['fc1.weight']
        - !Pruner
            start_epoch: 1
            end_epoch: 2
            target_sparsity: 0.5
            prune_type: basic_magnitude
            pattern: tile_pattern_2x2
            names: ['fc2.weight']

evaluation:
  accuracy:
    metric:
      topk: 1
    dataloader:
      batch_size: 4
      dataset:
        dummy:
          shape: [8, 1, 8, 8]
          label: True
