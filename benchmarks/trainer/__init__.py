"""DistilBERT pruned, distilled and quantized through `transformers.Trainer`, with a kill on the way."""
