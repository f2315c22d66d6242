"""A training job in miniature: sums the ranks over Gloo."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank()])
dist.all_reduce(total)
print(f"sum={total.item()}\n", end="", flush=True)
dist.barrier()
dist.destroy_process_group()
