"""torch_models.py MODEL WORK DEVICE SIZE: compiles one of Transformers' models, and runs three steps.

The weights are random. The size "full" is GPT-2's smallest release, or ResNet-50.
"""

import json
import os
import sys
import tempfile
import time

CANNOT_RUN = 77
RANKS = 8

try:
    import torch
    import torch._dynamo
    import transformers
except ImportError as error:
    print(f"{error.name} is not installed")
    sys.exit(CANNOT_RUN)


def gpt2(size):
    layers, width, words, length = {
        "tiny": (1, 64, 256, 16),
        "small": (4, 256, 4096, 64),
        "full": (12, 768, 50257, 256),
    }[size]
    # Dropout would make the values depend on how the kernels draw their numbers.
    dropouts = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    shape = {"n_layer": layers, "n_embd": width, "n_head": width // 64, "vocab_size": words}
    config = transformers.GPT2Config(**shape, **dropouts, bos_token_id=0, eos_token_id=0, use_cache=False)
    tokens = torch.randint(words, (2, length))
    return transformers.GPT2LMHeadModel(config), tokens, tokens.roll(-1).flatten()


def resnet(size):
    shape, pixels = {
        "tiny": ({"depths": [1], "hidden_sizes": [64], "layer_type": "basic"}, 32),
        "small": ({"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}, 64),
        "full": ({}, 224),
    }[size]
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**shape, num_labels=10))
    return model, torch.randn(4, 3, pixels, pixels), torch.arange(4)


MODELS = {"gpt2": gpt2, "resnet": resnet}


def first_steps(name, work, device, size):
    """Returns the seconds that they have taken, and some of their results."""
    torch.manual_seed(0)
    model, inputs, labels = (each.to(device) for each in MODELS[name](size))
    model.train(work == "train")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()

    start = time.perf_counter()
    compiled = torch.compile(model, mode="max-autotune-no-cudagraphs" if work == "tuned" else None)
    values = []
    for _ in range(3):
        with torch.set_grad_enabled(model.training):
            loss = torch.nn.functional.cross_entropy(compiled(inputs).logits.flatten(0, -2), labels)
        values.append(loss.item())
        if model.training:
            optimizer.zero_grad()
            loss.backward()
            values.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
            optimizer.step()
    return time.perf_counter() - start, values


def run_rank(rank, meeting, name, device, size):
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=RANKS)
    if device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    reports = [None] * RANKS
    torch.distributed.all_gather_object(reports, first_steps(name, "infer", device, size))
    if rank == 0:
        show(max(seconds for seconds, _ in reports), [value for _, values in reports for value in values])
    torch.distributed.destroy_process_group()


def show(seconds, values):
    print(json.dumps({"seconds": seconds, "values": values}), flush=True)


def main(name, work, device, size):
    # Unlike is_available(), this leaves a process that can be forked.
    if device == "cuda" and torch.cuda.device_count() == 0:
        print("PyTorch has no GPU")
        sys.exit(CANNOT_RUN)
    if work != f"{RANKS}-ranks":
        return show(*first_steps(name, work, device, size))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    # The ranks are forked once the model's code has been imported, which takes longer than a warm start.
    MODELS[name]("tiny")
    with tempfile.TemporaryDirectory() as folder:
        arguments = (f"file://{folder}/meeting", name, device, size)
        torch.multiprocessing.start_processes(run_rank, arguments, RANKS, start_method="fork")


if __name__ == "__main__":
    main(*sys.argv[1:])
