"""Log-mel features for each half second of 16 kHz sound."""

import numpy as np

SAMPLE_RATE, BANDS = 16_000, 32
SOUND_SIZE = BANDS + 4
_HALF_SECOND, _WINDOW, _HOP, _FFT = SAMPLE_RATE // 2, 400, 160, 512
_PRE_EMPHASIS, _SILENCE = 0.97, 10 ** (-50 / 20)


def _mel_filters() -> np.ndarray:
    """Triangles, evenly spaced in mels: shape (frequencies, `BANDS`)."""
    peaks = 700 * np.expm1(np.linspace(0, np.log1p(SAMPLE_RATE / 2 / 700), BANDS + 2))
    frequencies = np.fft.rfftfreq(_FFT, 1 / SAMPLE_RATE)
    return np.column_stack([np.interp(frequencies, peaks[band : band + 3], [0, 1, 0]) for band in range(BANDS)]).astype(
        np.float32
    )


_FILTERS = _mel_filters()


def sound_features(samples: np.ndarray, halves: int) -> np.ndarray:
    """Shape (`halves`, `SOUND_SIZE`): the spectrum's shape, and its loudness, swing, flux and share of sound.

    A silent half second has NaN. Loudness is against the clip so far, so the level of a recording does not matter.
    """
    samples = np.pad(samples[: halves * _HALF_SECOND], (0, max(0, halves * _HALF_SECOND - len(samples))))
    emphasised = np.append(samples[:1], samples[1:] - np.float32(_PRE_EMPHASIS) * samples[:-1])
    raw, frames = (
        np.lib.stride_tricks.sliding_window_view(each.reshape(halves, _HALF_SECOND), _WINDOW, axis=1)[:, ::_HOP]
        for each in (samples, emphasised)
    )
    heard = np.sqrt((raw**2).mean(axis=2)) > _SILENCE
    mels = np.log(np.abs(np.fft.rfft(frames * np.hanning(_WINDOW).astype(np.float32), _FFT)) ** 2 @ _FILTERS + 1e-8)
    count = np.where(heard.any(axis=1), heard.sum(axis=1), np.nan)
    spectrum, energy = (mels * heard[..., None]).sum(axis=1) / count[:, None], np.log((raw**2).mean(axis=2) + 1e-8)
    level = spectrum.mean(axis=1)
    usual = np.nancumsum(level) / np.maximum(np.isfinite(level).cumsum(), 1)
    dynamics = (level - usual, energy.std(axis=1), np.abs(np.diff(energy, axis=1)).mean(axis=1), heard.mean(axis=1))
    return (np.column_stack([spectrum - level[:, None], *dynamics]) + 0 * count[:, None]).astype(np.float32)
