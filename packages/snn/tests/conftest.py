"""The tests' tensors are small, and on a busy machine torch's threads would spend their time waiting for each other."""

import torch

torch.set_num_threads(1)
