"""DINO (Caron et al. 2021): a student learns to match its own moving average across crops."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from petvit.features.backbone import load_backbone
from petvit.features.views import cut, random_views
from petvit.training.objective import Job, Metrics, Objective, cosine
from petvit.training.packed import class_tokens, require_plain_vit
from petvit.training.process_group import ProcessGroup

STUDENT_TEMPERATURE, TEACHER_TEMPERATURE, CENTRE_MOMENTUM = 0.1, 0.04, 0.9
GLOBAL_AREA, LOCAL_AREA = (0.4, 1.0), (0.05, 0.4)
_CLIP = 3.0  # each tensor's gradient, by itself


@dataclass(frozen=True, kw_only=True)
class DinoJob(Job):
    """A network to train by DINO. The fields are the recipe's `[pretrain]` settings."""

    local_crops: int
    outputs: int
    head_epochs: int
    warmup_epochs: int
    drop_path: float
    teacher_momentum: float

    def objective(self, process_group: ProcessGroup) -> "Dino":
        return Dino(self, process_group)


class Head(nn.Module):
    """An MLP to a bottleneck of unit length, and its cosine with each output's direction."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        layers = [nn.Linear(*sizes) for sizes in ((width, 2048), (2048, 2048), (2048, 256))]
        for layer in layers:
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.mlp = nn.Sequential(layers[0], nn.GELU(), layers[1], nn.GELU(), layers[2])
        self.last = nn.Linear(256, outputs, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return functional.normalize(self.mlp(tokens)) @ functional.normalize(self.last.weight).T


def dino_loss(student: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The mean cross-entropy over pairs of different views, as all pairs less the same-view ones.

    `student` holds outputs (views, batch, K), and `targets` the teacher's probabilities for the
    first views.
    """
    logs = functional.log_softmax(student.float() / STUDENT_TEMPERATURE, dim=-1)
    total = (targets.sum(dim=0) * logs.sum(dim=0)).sum() - (targets * logs[: len(targets)]).sum()
    return -total / (len(targets) * (len(logs) - 1) * logs.shape[1])


class Dino(Objective):
    centre: torch.Tensor

    def __init__(self, job: DinoJob, process_group: ProcessGroup) -> None:
        network = load_backbone(job.backbone, job.pretrained)
        require_plain_vit(network, job.backbone)
        super().__init__(job, process_group, network.requires_grad_(True))
        self.job, self.head = job, Head(network.embed_dim, job.outputs)
        self.teacher, self.teacher_head = (
            copy.deepcopy(part).requires_grad_(False) for part in (network, self.head)
        )
        self.register_buffer("centre", torch.zeros(job.outputs))
        patch = network.patch_embed.patch_size[0]
        self.local_size = max(1, round(job.size * 96 / 224 / patch)) * patch

        # The head is new, so it learns alone at first. A short run shortens each phase.
        steps, epoch, peak = self.steps, self.epoch_steps, job.learning_rate
        alone = min(job.head_epochs * epoch, steps // 5)
        warmup = min(job.warmup_epochs * epoch, steps // 5)
        rates = np.r_[np.zeros(alone), cosine(peak, min(1e-6, peak), steps - alone, warmup)]
        head_rates = np.where(np.arange(steps) < alone + warmup, peak, rates) if alone else rates
        last_rates = np.where(np.arange(steps) >= min(epoch, steps // 5), head_rates, 0)
        self.rates = {"network": rates, "head": head_rates, "last": last_rates}
        self.decays = cosine(0.04, 0.4, steps)
        self.momenta = cosine(job.teacher_momentum, 1, steps)

    def batch(self, step: int) -> tuple[torch.Tensor, ...]:
        job, images, rng = self.job, self.dataset[self.indices(step)], self.rng(1, step)
        kinds = (2, GLOBAL_AREA, job.size), (job.local_crops, LOCAL_AREA, self.local_size)
        return tuple(
            self.normalise(
                cut(images, random_views(rng, (n, job.batch_size), area)[:, self.share], size)
            )
            for n, area, size in kinds
            if n
        )

    def forward(self, *crops: torch.Tensor) -> dict[str, torch.Tensor]:
        count = len(crops[0]) // 2
        tokens = class_tokens(self.network, crops, self.job.drop_path)
        student = self.head(tokens).unflatten(0, (-1, count))
        with torch.no_grad():
            outputs = self.teacher_head(class_tokens(self.teacher, crops[:1])).float()
            targets = ((outputs - self.centre) / TEACHER_TEMPERATURE).softmax(dim=-1)
            self.centre.lerp_(self.process_group.mean(outputs.mean(dim=0)), 1 - CENTRE_MOMENTUM)
            entropy = torch.special.entr(targets).sum(dim=-1).mean()
            overall = torch.special.entr(self.process_group.mean(targets.mean(dim=0))).sum()
            directions = functional.normalize(tokens[: 2 * count].float())
            spread = 1 - self.process_group.mean(directions.mean(dim=0)).square().sum()
        loss = dino_loss(student, targets.unflatten(0, (2, count)))
        return {"loss": loss, "information": overall - entropy, "spread": spread}

    def optimizer(self) -> torch.optim.Optimizer:
        parts = {"network": self.network, "head": self.head.mlp, "last": self.head.last}
        groups = [
            {"params": weights, "part": name, "decayed": decayed}
            for name, part in parts.items()
            for decayed in (True, False)
            if (weights := [p for p in part.parameters() if (p.ndim > 1) == decayed])
        ]
        return torch.optim.AdamW(groups, fused=True)

    def before_update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        for group in optimizer.param_groups:
            group["lr"] = float(self.rates[group["part"]][step])
            group["weight_decay"] = float(self.decays[step]) if group["decayed"] else 0.0
        gradients = [p.grad for p in self.parameters() if p.grad is not None]
        scales = (_CLIP / (torch.stack(torch._foreach_norm(gradients)) + 1e-6)).clamp(max=1)
        torch._foreach_mul_(gradients, scales.unbind())

    @torch.no_grad()
    def after_update(self, step: int) -> None:
        teacher: list[torch.Tensor] = [*self.teacher.parameters(), *self.teacher_head.parameters()]
        student: list[torch.Tensor] = [*self.network.parameters(), *self.head.parameters()]
        torch._foreach_lerp_(teacher, student, 1 - float(self.momenta[step]))

    def stop_reason(self, history: list[Metrics]) -> str | None:
        """Report collapse: the teacher's outputs, or the student's features, barely vary."""
        first, last = history[0], history[-1]
        if last["information"] < 1e-4 or last["spread"] < max(1e-4, 0.02 * first["spread"]):
            return "it has collapsed, giving nearly the same output for every slice"
        return None

    def result(self) -> nn.Module:
        return self.teacher
