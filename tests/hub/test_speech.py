"""Speech models on rows of differing lengths, against transformers called on each row."""

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoFeatureExtractor, Wav2Vec2ForCTC, WhisperForConditionalGeneration

import arrowshape as ash
from tests.helpers import rows_of


def tones(count):
    time = np.arange(count) / 16_000
    return (np.sin(count / 20 * time * (1 + time)) * np.sin(9 * time)).astype("float32")


WAVES = [tones(count) for count in (16_000, 9_000, 24_000, 9_000)]


@pytest.mark.parametrize("returns", [None, ash.TensorSpec("float32", (None, 32), "TC")])
def test_wav2vec2_on_ragged_audio(returns):
    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    logits = pl.Series(ash.from_numpy(WAVES)).tensor.predict(model, returns=returns)
    assert ash.spec_of(logits).shape == (None, 32)
    for wave, ours in zip(WAVES, ash.iter_numpy(logits), strict=True):
        with torch.no_grad():
            np.testing.assert_allclose(
                ours, model(torch.from_numpy(wave)[None]).logits[0], atol=0.01
            )


def test_whisper_generates_tokens_of_any_number():
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    extract = AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    features = extract(
        [np.sign(WAVES[2]), np.tile(WAVES[0], 20), np.zeros(99)],
        sampling_rate=16_000,
        return_tensors="np",
    )
    mels, calls = features["input_features"], []

    def generated(batch):
        return model.generate(torch.from_numpy(batch), language="en", max_new_tokens=12).numpy()

    def transcribe(batch):
        calls.append(len(batch))
        return [row[row != model.generation_config.pad_token_id] for row in generated(batch)]

    tokens = ash.predict(ash.from_numpy(mels), transcribe, returns=ash.TensorSpec("int64", [None]))
    expected = [generated(mel[None])[0].tolist() for mel in mels]
    assert (rows_of(tokens), sum(calls)) == (expected, 3)
    assert len(set(map(len, expected))) > 1
