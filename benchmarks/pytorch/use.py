"""Uses the installed modules, and compares each result with a value that was worked out by hand."""

import tempfile

import torch
import torch.distributed
import torch_scatter
import torchaudio
import torchvision


def reduce_on(rank, store):
    torch.distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    total = torch.tensor([1.0, 10.0]) * (rank + 1)
    torch.distributed.all_reduce(total)
    assert total.tolist() == [3, 30], total
    torch.distributed.destroy_process_group()


def gloo_collective():
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(reduce_on, (f"{folder}/store",), nprocs=2, start_method="fork")


def torch_compile():
    compiled = torch.compile(lambda x: (x * x + 1).sum(), fullgraph=True)
    assert compiled(torch.arange(4.0)).item() == 18


def torchvision_nms():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    assert torchvision.ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5).tolist() == [1, 2]


def torchaudio_forced_align():
    emissions = torch.tensor([[[0.1, 0.8, 0.1], [0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]]).log()
    path, _ = torchaudio.functional.forced_align(emissions, torch.tensor([[1, 2]], dtype=torch.int32))
    assert path.tolist() == [[1, 0, 2]]


def torch_scatter_max():
    largest, where = torch_scatter.scatter_max(torch.tensor([1.0, 5, 2, 4]), torch.tensor([0, 0, 1, 1]))
    assert (largest.tolist(), where.tolist()) == ([5, 4], [1, 3])


if __name__ == "__main__":
    for use in (gloo_collective, torch_compile, torchvision_nms, torchaudio_forced_align, torch_scatter_max):
        use()
        print(f"{use.__name__} gives the right value", flush=True)
