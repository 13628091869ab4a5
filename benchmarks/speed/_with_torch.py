"""The same workloads in PyTorch: data on the device, fused optimizers, channels last."""

import itertools
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from _workloads import Clock, Measurement, Workload, held_out, initial_kernel, product_rate
from torch import nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high")  # TF32 on a GPU, as in JAX and TensorFlow
torch.set_flush_denormal(True)  # as they do; Adam's moments would otherwise slow it down


def _initialized(layer: Any, name: str, seed: int) -> Any:
    outputs, inputs, *window = layer.weight.shape
    kernel = torch.from_numpy(initial_kernel(name, (*window, inputs, outputs), seed))
    layer.weight.data.copy_(kernel.permute(3, 2, 0, 1) if window else kernel.T)
    if layer.bias is not None:
        layer.bias.data.zero_()
    return layer


class Mlp(nn.Module):
    def __init__(self, width: int, depth: int, seed: int) -> None:
        super().__init__()
        sizes = itertools.pairwise([784, *[width] * depth, 10])
        names = [*(f"hidden{i + 1}" for i in range(depth)), "head"]
        self.layers: Any = nn.ModuleList(
            _initialized(nn.Linear(*size), name, seed)
            for size, name in zip(sizes, names, strict=True)
        )
        self._hidden = list(self.layers)[:-1]

    def forward(self, x: Any) -> tuple[Any, list[Any]]:
        hidden = []
        for layer in self._hidden:
            x = layer(x).relu_()
            hidden.append(x)
        return self.layers[-1](x), hidden


def _normalized_conv(inputs: int, outputs: int, size: int, stride: int, name: str) -> Any:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(_initialized(conv, name, 0), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, name: str) -> None:
        super().__init__()
        stride = width // inputs
        self.first = _normalized_conv(inputs, width, 3, stride, f"{name}_conv1")
        self.second = _normalized_conv(width, width, 3, 1, f"{name}_conv2")
        self.skip: Any = nn.Identity()
        if stride > 1:
            self.skip = _normalized_conv(inputs, width, 1, stride, f"{name}_shortcut")

    def forward(self, x: Any) -> Any:
        return self.second(self.first(x).relu_()).add_(self.skip(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        widths = itertools.pairwise([width] + [width * 2 ** (i // 2) for i in range(8)])
        self.body = nn.Sequential(
            _normalized_conv(3, width, 3, 1, "stem"),
            nn.ReLU(inplace=True),
            *(Block(*pair, f"stage{i // 2 + 1}_block{i % 2 + 1}") for i, pair in enumerate(widths)),
        )
        self.head = _initialized(nn.Linear(8 * width, 10), "head", 0)

    def forward(self, x: Any) -> tuple[Any, list[Any]]:
        return self.head(self.body(x.permute(0, 3, 1, 2)).mean((2, 3))), []


class ContinualBackprop:
    """The rule of `kp.methods.ContinualBackprop(1e-4)`, with all layers in one tensor."""

    def __init__(self, model: Mlp, width: int) -> None:
        self._layers = list(model.layers)
        self._age, self._utility, self._mean = torch.zeros(3, 3, width, device=DEVICE)
        self._owed = torch.zeros(3, device=DEVICE)

    def after_step(self, hidden: list[Any]) -> None:
        with torch.no_grad():
            h = torch.stack(hidden).mean(1)
            outgoing = torch.stack([layer.weight.abs().mean(0) for layer in self._layers[1:]])
            self._age += 1
            self._mean.lerp_(h, 0.01)
            self._utility.lerp_(h * outgoing, 0.01)
            self._owed.add_((self._age > 100).sum(1), alpha=1e-4)
            for i, owed in enumerate(self._owed.tolist()):
                if owed >= 1:
                    self._replace(i)

    def _replace(self, i: int) -> None:
        source, consumer = self._layers[i : i + 2]
        correction = 1 / (1 - 0.99 ** self._age[i])
        unit = torch.where(self._age[i] > 100, self._utility[i] * correction, torch.inf).argmin()
        consumer.bias += consumer.weight[:, unit] * (self._mean[i] * correction)[unit]
        bound = (6 / sum(source.weight.shape)) ** 0.5
        source.weight[unit] = torch.empty_like(source.weight[0]).uniform_(-bound, bound)
        source.bias[unit] = consumer.weight[:, unit] = 0
        self._age[i, unit] = self._utility[i, unit] = self._mean[i, unit] = 0
        self._owed[i] -= 1


class DarkReplay:
    """The rule of `kp.methods.DarkReplay()`, with one pass for the three batches."""

    def __init__(self, capacity: int = 500) -> None:
        self._x = torch.zeros(capacity, 784, device=DEVICE)
        self._y = torch.zeros(capacity, dtype=torch.long, device=DEVICE)
        self._logits = torch.zeros(capacity, 10, device=DEVICE)
        self._seen = 0

    def draw(self, count: int) -> tuple[Any, Any, Any, float]:
        """Returns both batches' inputs, the first's labels, the second's logits, and a weight."""
        rows = torch.randint(min(max(1, self._seen), len(self._y)), (2 * count,), device=DEVICE)
        weight = float(self._seen > 0)
        return self._x[rows], self._y[rows[:count]], self._logits[rows[count:]], weight

    def add(self, x: Any, y: Any, logits: Any) -> None:
        for row in range(len(y)):
            slot = self._seen if self._seen < len(self._y) else random.randint(0, self._seen)
            if slot < len(self._y):
                self._x[slot], self._y[slot], self._logits[slot] = x[row], y[row], logits[row]
            self._seen += 1


def _on_device(x: Any, y: Any) -> tuple[Any, Any]:
    return torch.from_numpy(x).to(DEVICE) / 255, torch.from_numpy(y).to(DEVICE).long()


def _learner(work: Workload, seed: int, compiled: bool) -> Callable[[Any, Any], float]:
    """Returns a function that does one round, and returns its mean loss."""
    model: Any = Mlp(work.width, work.depth, seed) if work.model == "mlp" else ResNet18(work.width)
    model.to(DEVICE, memory_format=torch.channels_last)
    if work.optimizer == "sgd":
        optimizer: Any = torch.optim.SGD(model.parameters(), work.rate, fused=True)
    else:
        optimizer = torch.optim.Adam(model.parameters(), work.rate, eps=1e-7, fused=True)
    method = ContinualBackprop(model, work.width) if work.method == "continual_backprop" else None
    memory = DarkReplay() if work.method == "der" else None
    tasks = itertools.count()
    half = work.precision != "float32"

    def forward(x: Any, y: Any) -> tuple[Any, Any, Any]:
        """Returns what is minimized, the batch's own loss, and what the method needs."""
        logits, hidden = model(x)
        loss = functional.cross_entropy(logits, y)
        return loss, loss, hidden if method else []

    def with_replay(x: Any, y: Any, old_x: Any, old_y: Any, then: Any, weight: float) -> Any:
        logits, labelled, now = model(torch.cat([x, old_x]))[0].chunk(3)
        loss = functional.cross_entropy(logits, y)
        old = 0.5 * functional.cross_entropy(labelled, old_y) + functional.mse_loss(now, then)
        return loss + weight * old, loss, logits.detach()

    step: Any = with_replay if memory else forward
    step = torch.compile(step) if compiled else step
    if half:
        step = torch.autocast(DEVICE, torch.bfloat16)(step)

    def one_round(x: Any, y: Any) -> float:
        if memory:
            in_task = y // 2 == next(tasks)
            x, y = x[in_task].flatten(1), y[in_task]
        elif work.model == "mlp":
            x = x.flatten(1)[:, torch.randperm(784, device=DEVICE)]
        losses: list[Any] = []
        model.train()
        while len(losses) < work.steps:
            rows = torch.randperm(len(x), device=DEVICE)
            batches = zip(x[rows].split(work.batch), y[rows].split(work.batch), strict=True)
            for batch in itertools.islice(batches, work.steps - len(losses)):
                replayed = memory.draw(len(batch[1])) if memory else ()
                total, loss, outputs = step(*batch, *replayed)
                optimizer.zero_grad()
                total.backward()
                optimizer.step()
                if method:
                    method.after_step(outputs)
                if memory:
                    memory.add(*batch, outputs)
                losses.append(loss.detach())
        model.eval()
        with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16, enabled=half):
            for images in x.split(256):
                model(images)
        return float(torch.stack(losses).mean())

    return one_round


def train(work: Workload, compiled: bool) -> Measurement:
    torch.manual_seed(0)
    random.seed(0)
    learners = [_learner(work, seed, compiled) for seed in range(work.seeds)]
    x, y = _on_device(*work.data())
    losses = []
    clock = Clock()
    for _ in range(work.rounds):
        losses += [one_round(x, y) for one_round in learners]
        clock.mark()
    return {"seconds": clock.seconds, "loss": float(np.mean(losses))}


def _embedded(encoder: Any, x: Any) -> Any:
    with torch.no_grad():
        return torch.cat([encoder(part.permute(0, 3, 1, 2)) for part in x.split(256)])


def _ridge_head(z: Any, y: Any) -> Callable[[Any], Any]:
    """Returns a ridge head with one fixed strength, where ours tries many."""
    mean = z.mean(0)
    z = z - mean
    gram = z.T @ z
    gram.diagonal().add_(0.3 * gram.diagonal().mean())
    kernel = torch.cholesky_solve(
        z.T @ functional.one_hot(y, 10).float(), torch.linalg.cholesky(gram)
    )
    return lambda z: (z - mean) @ kernel


def _adam_head(z: Any, y: Any) -> Any:
    head = nn.Linear(z.shape[1], 10, device=DEVICE)
    optimizer = torch.optim.Adam(head.parameters(), fused=True)
    for _ in range(30):
        for rows in torch.randperm(len(z), device=DEVICE).split(128):
            optimizer.zero_grad()
            loss: Any = functional.cross_entropy(head(z[rows]), y[rows])
            loss.backward()
            optimizer.step()
    return head


def trial(work: Workload) -> Measurement:
    torch.manual_seed(0)
    x, y = _on_device(*work.data())
    x_held, y_held = _on_device(*held_out())
    clock = Clock()
    for _ in range(work.rounds):
        layers: list[Any] = []
        for conv in nn.Conv2d(1, 32, 5, bias=False), nn.Conv2d(32, 128, 3, bias=False):
            nn.init.kaiming_normal_(conv.weight)
            layers += [conv, nn.ReLU(inplace=True), nn.MaxPool2d(2)]
        encoder: Any = nn.Sequential(*layers, nn.Flatten())
        encoder.to(DEVICE, memory_format=torch.channels_last)
        fit_head = _ridge_head if work.optimizer == "ridge" else _adam_head
        head = fit_head(_embedded(encoder, x), y)
        accuracy = float((head(_embedded(encoder, x_held)).argmax(1) == y_held).float().mean())
        clock.mark()
    return {"seconds": clock.seconds, "accuracy": accuracy}


def rate(work: Workload, size: int) -> Measurement:
    dtype = getattr(torch, work.precision.removeprefix("mixed_"))
    matrix = torch.randn(size, size, device=DEVICE, dtype=dtype)
    return product_rate(lambda: float((matrix @ matrix)[0, 0]), size)
