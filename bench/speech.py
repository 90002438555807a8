"""Piper's inputs, and Whisper's from the sound that Piper makes of them."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobs import Arrays
from models import model_path

# "Hello, world.", and "The quick brown fox jumps over the lazy dog, and then it runs back into the
# forest to sleep until the morning.", as eSpeak spells them.
SHORT = "həlˈoʊ, wˈɜːld."  # noqa: RUF001
LONG = (
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn "  # noqa: RUF001
    "ɪt ɹˈʌnz bˈæk ˌɪntʊ ðə fˈɔːɹɪst tə slˈiːp ʌntˈɪl ðə mˈɔːɹnɪŋ."  # noqa: RUF001
)

_PIPER_RATE, _WHISPER_RATE = 22_050, 16_000
_WINDOW, _HOP, _FRAMES, _BANDS = 400, 160, 3000, 80


def piper_inputs(phonemes: str) -> Arrays:
    """With both noise scales at 0, so that the sound is the same in every run."""
    settings = json.loads(model_path("piper_settings", ".json").read_bytes())
    ids = [settings["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    scales = np.array([0, 1, 0], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


def _mel_filters() -> NDArray[Any]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz, or 15 mels."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_WHISPER_RATE / 2000) / step, _BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(_WINDOW, 1 / _WHISPER_RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(hertz, x, [0, 2 / (x[2] - x[0]), 0]) for x in corners])


def whisper_inputs(sound: NDArray[Any]) -> Arrays:
    """The log-mel spectrogram of Piper's sound, with silence up to 30 s."""
    count = sound.size * _WHISPER_RATE // _PIPER_RATE
    samples = np.fft.irfft(np.fft.rfft(sound.ravel(), norm="forward"), count, norm="forward")
    padded = np.pad(samples, (_WINDOW // 2, _FRAMES * _HOP))
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::_HOP][:_FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(_mel_filters() @ power.T, 1e-10))
    features = np.maximum(levels, levels.max() - 8) / 4 + 1
    return {"input_features": features[None].astype(np.float32)}
