"""Embeds a prompt. Both the tokenizer and the model look up each of its words in a large table.

    pip install numpy onnxruntime 'tokenizers<0.23'
    hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir model
    python embed.py model prompts/a
"""
# mypy: disable-error-code="import"

import os
import sys
from pathlib import Path

# The libraries read these as they load.
os.environ.update(OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import onnxruntime  # noqa: E402
import tokenizers  # noqa: E402

model, prompt = map(Path, sys.argv[1:])
one_thread = onnxruntime.SessionOptions()
one_thread.intra_op_num_threads = one_thread.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(model / "onnx/model.onnx", one_thread)
ids = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode(prompt.read_text()).ids
feed = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "token_type_ids": [[0] * len(ids)]}
# Raw bytes: formatting would branch on the digits.
sys.stdout.buffer.write(session.run(None, feed)[0].mean(axis=1).tobytes())
