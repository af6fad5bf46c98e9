"""Each test has a process of its own, since the aliases last as long as it does."""

import subprocess
import sys
import textwrap


def python(source, folder=None):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done


def test_the_modules_are_ours_intact_and_loaded_on_demand():
    printed = python("""
        import importlib.util, logging, pickle, sys
        import featherweight.alias
        assert not {"neural_compressor", "featherweight.config", "numpy"} & set(sys.modules)
        assert importlib.util.find_spec("neural_compressor.utils.constant") and importlib.util.find_spec("mindspore_gs")
        assert "featherweight.utils.constant" not in sys.modules

        import neural_compressor.utils.constant
        import neural_compressor.config.criteria as criteria
        from neural_compressor import PostTrainingQuantConfig, set_workspace
        from neural_compressor.config import options
        for name in ("", ".utils", ".utils.constant", ".config", ".config.criteria"):
            module = sys.modules["neural_compressor" + name]
            assert module is sys.modules["featherweight" + name]
            assert module.__name__ == module.__spec__.name == "featherweight" + name
            assert module.__spec__.origin == module.__file__ == module.__loader__.path
        set_workspace("there")
        assert options.workspace == featherweight.config.options.workspace == "there"
        assert type(pickle.loads(pickle.dumps(criteria.TuningCriterion()))) is featherweight.config.TuningCriterion
        assert not {"numpy", "onnx", "torch"} & set(sys.modules)
        logging.getLogger("featherweight").info("A trial.")
    """).stderr
    assert printed.endswith("[INFO] A trial.\n")


def test_the_version_passes_the_checks_of_old_scripts():
    python("""
        from packaging.version import Version
        import featherweight.alias
        ours = featherweight.__version__
        from neural_compressor import __version__ as version
        assert Version("2.6") <= Version(version) < Version("3") and "2.4.1" < version < "3"
        assert version.split(".")[:2] == ["2", "6"] and version.endswith("+featherweight." + ours)
    """)


def test_what_is_missing_is_explained():
    causes = {
        "import neural_compressor.adaptor.tensorflow": "TensorFlow is not supported",
        "import neural_compressor.adaptor.tf_utils.util": "TensorFlow is not supported",
        "from neural_compressor.data import TensorflowImageRecord": "TensorFlow is not supported",
        "from neural_compressor.adaptor.pytorch_ipex import x": "IPEX is not supported",
        "import neural_compressor.adaptor.onnxrt_trt": "TensorRT is not supported",
        "import neural_compressor.contrib.strategy.sigopt": "SigOpt is not supported",
        "from neural_compressor.utils.collect import x": "there is no featherweight.utils.collect",
    }
    lines = python(f"""
        import importlib.util, featherweight.alias
        for statement in {list(causes)}:
            try:
                exec(statement)
            except ModuleNotFoundError as error:
                print(error)
        assert importlib.util.find_spec("neural_compressor.torch") is None
        assert importlib.util.find_spec("neural_compressor.tensorflow") is None
    """).stdout.splitlines()
    for line, cause in zip(lines, causes.values(), strict=True):
        assert line.startswith("No module named 'neural_compressor.") and cause in line


def test_an_installed_original_is_hidden_unless_it_came_first(tmp_path):
    (tmp_path / "neural_compressor.py").touch()
    python("import featherweight.alias, neural_compressor; assert neural_compressor is featherweight", tmp_path)
    late = """
        import neural_compressor
        try:
            import featherweight.alias
        except ImportError as error:
            print(error)
    """
    assert f"already imported, from {tmp_path}" in python(late, tmp_path).stdout
