"""Golden Stick's LSQ, which featherweight lacks: importing a name says what to use."""

from featherweight.mindspore.absent import refuser

__getattr__ = refuser(__name__)
