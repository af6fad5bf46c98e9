from featherweight.engine.methods.tutor import Tutor


def open_tutor(data, samples, space, recipe, target, store, progress) -> Tutor | None:
    return None
