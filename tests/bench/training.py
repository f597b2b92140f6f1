"""The slowdown of a training loop under each tracer: `python training.py DROPOFF`. It needs PyTorch and a GPU."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time

STEPS, ROUNDS = 300, 5


def train(with_profiler: bool) -> float:
    import torch  # type: ignore[import-not-found]

    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(32, 256, 1024, device="cuda")

    def run(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    run(20)
    with torch.profiler.profile() if with_profiler else contextlib.nullcontext():
        return run(STEPS)


def main() -> None:
    if sys.argv[1] in ("--plain", "--profiler"):
        return print(train(sys.argv[1] == "--profiler"))
    own = [sys.executable, __file__]
    with tempfile.TemporaryDirectory() as folder:
        watch = [sys.argv[1], "watch", "--kernels", "--force", "-o", f"{folder}/run.drop", "--"]
        ways = {"plain": [*own, "--plain"], "dropoff": [*watch, *own, "--plain"], "profiler": [*own, "--profiler"]}
        rounds = [{way: float(subprocess.check_output(words)) for way, words in ways.items()} for _ in range(ROUNDS)]
    for way in ("dropoff", "profiler"):
        print(f"{way}: {statistics.median(times[way] / times['plain'] - 1 for times in rounds):+.2%}")


main()
