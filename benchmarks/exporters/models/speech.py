"""A Piper voice, and two models that listen to it: Silero VAD and Whisper's encoder."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from piper import PiperVoice
from scipy.signal import resample_poly

from benchmarks.exporters.models.sources import Sources
from benchmarks.race.builders.job import Arrays

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16000
PHONEME_IDS = range(72, 97)  # sentences of like length, so that one array holds them with little padding
CHUNK, CONTEXT = 512, 64  # samples, as Silero's own wrapper feeds them
CHUNKS_PER_CLIP = 16


def piper(sources: Sources, model: Path) -> Iterator[Arrays]:
    voice = _voice()
    shutil.copyfile(_voice_file(VOICE), model)
    scales = np.array([voice.config.noise_scale, voice.config.length_scale, voice.config.noise_w_scale], np.float32)
    for sentence in sources.sentences:
        ids = voice.phonemes_to_ids(voice.phonemize(sentence)[0])
        if len(ids) in PHONEME_IDS:
            padded = np.pad(np.array(ids, np.int64), (0, PHONEME_IDS[-1] - len(ids)))
            yield {"input": padded, "input_lengths": np.array(len(ids), np.int64), "scales": scales}


def silero(sources: Sources, model: Path) -> Iterator[Arrays]:
    """A few chunks of each clip, each with the state that the model had reached there."""
    sources.copy_from_wheel("silero-vad", "6.3", "silero_vad/data/silero_vad.onnx", model)
    session, random = onnxruntime.InferenceSession(model), np.random.default_rng(0)
    for clip in _clips(sources, sentences=1):
        audio = np.pad(clip, (CONTEXT, 0))
        state, steps = np.zeros((2, 1, 128), np.float32), []
        for start in range(0, len(clip) - CHUNK + 1, CHUNK):
            step = {"input": audio[start : start + CONTEXT + CHUNK], "state": state, "sr": np.array(RATE, np.int64)}
            steps.append(step)
            _, state = session.run(None, step | {"input": step["input"][None]})
        yield from (steps[index] for index in random.choice(len(steps), CHUNKS_PER_CLIP, replace=False))


def whisper(sources: Sources, model: Path) -> Iterator[Arrays]:
    from transformers import WhisperFeatureExtractor, WhisperModel

    from benchmarks.exporters.models.export import export

    extractor = WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    example = np.zeros((2, extractor.feature_size, extractor.nb_max_frames), np.float32)
    export(encoder, "input_features", example, ["last_hidden_state"], model, dynamo=False)
    for clip in _clips(sources, sentences=2):
        yield {"input_features": extractor(clip, sampling_rate=RATE, return_tensors="np")["input_features"][0]}


def _clips(sources: Sources, sentences: int) -> Iterator[np.ndarray]:
    """Speech with pauses, at varying loudness, over a room's hiss."""
    voice, random = _voice(), np.random.default_rng(0)
    for start in range(0, len(sources.sentences), sentences):
        parts = [np.zeros(int(RATE * random.uniform(0.3, 1.5)))]
        for chunk in voice.synthesize(" ".join(sources.sentences[start : start + sentences])):
            parts.append(resample_poly(chunk.audio_float_array, RATE, chunk.sample_rate))
            parts.append(np.zeros(int(RATE * random.uniform(0.3, 1.5))))
        speech = np.concatenate(parts) * random.uniform(0.1, 0.9)
        yield (speech + random.normal(0, 10 ** random.uniform(-3.5, -2), len(speech))).astype(np.float32)


@functools.cache
def _voice() -> PiperVoice:
    onnxruntime.set_seed(0)  # the voice draws its noise inside the graph
    return PiperVoice.load(_voice_file(VOICE), _voice_file(f"{VOICE}.json"))


def _voice_file(name: str) -> str:
    return hf_hub_download("rhasspy/piper-voices", name)
