"""A Gluon ResNet-18 through `quantization.fit`, against MXNet's own quantizer."""
