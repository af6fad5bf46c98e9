"""Training: accuracy with quantization (`quantized`) and pruning (`pruned`), and cost and speed (`resnet18`)."""
