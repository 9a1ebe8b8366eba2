"""Any backbone with any head, as a scikit-learn estimator."""

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heptad.shared import InputError
from heptad.shared.training import choose_device, train

from ..backbone import Backbone, Recipe, Shape
from ..catalogue import NETWORKS
from ..decoder import Arrays, Decoder, Labelled, Run
from ..locations import SHIPPED, locate, read_config
from ..trials import Trials
from .fitting import (
    Network,
    Objective,
    OnMontage,
    fit_probe,
    in_blocks,
    parameter_groups,
    rise_then_cosine,
    supervised_step,
)
from .heads import Head
from .scaling import SCALINGS, scale, typical_deviation
from .storage import (
    describe_backbone,
    load_backbone,
    load_weights,
    new_backbone,
    restore_backbone,
    start_identity,
    weights_of,
)

_GREATEST = {"learning_rate": 10, "weight_decay": 100, "layer_decay": 1, "label_smoothing": 1, "mixup": 100}
_LEAST_WHOLE = {"epochs": 1, "updates": 1, "batch_size": 1, "adapt_epochs": 0, "seed": 0}


@dataclass(repr=False, eq=False)
class NeuralDecoder(Decoder):
    """A network that is trained from scratch, fine-tuned, or probed while `frozen`.

    `model` is st-eegformer, tfm, biot, labram, tfm-biot, or one of braindecode's eegnet, ctnet, conformer, deep4 and
    shallow. `head` is mean, cls, mlp, rhop, isqrt or isice. `pretrained` is a model's folder, name or hub name, None
    for random weights, or "auto" for the shipped model where there is one of this size. `sizes` replaces entries of the
    `preset`, and `pooling` those of the head. What is None comes from the backbone's recipe. `minutes` or `updates`
    replace `epochs`. `augment` shifts and inverts trials, which suits rhythms and spoils evoked responses. `balance`
    gives each class the same weight. The best epoch is chosen on `validation`, or on the last fifth of each class.
    """

    model: str = "st-eegformer"
    _: KW_ONLY
    head: str | None = None
    preset: str = "small"
    pretrained: Any = "auto"
    frozen: bool = False
    sizes: Mapping[str, Any] | None = None
    pooling: Mapping[str, Any] | None = None
    scaling: str | None = None
    epochs: int | None = None
    minutes: float | None = None
    updates: int | None = None
    adapt_epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    layer_decay: float | None = None
    label_smoothing: float | None = None
    mixup: float | None = None
    augment: bool = False
    balance: bool = True
    seed: int = 0
    device: str = "auto"

    @property
    def adaptable(self) -> bool:
        return True

    @property
    def flexible(self) -> bool:
        return self.network_.backbone.flexible and self.network_.head.flexible

    def pretrained_on(self) -> dict[str, list[str]]:
        source = self._source()
        if isinstance(source, Backbone):
            return deepcopy(source.seen)
        if source is None:
            with torch.random.fork_rng([]):
                return {} if self.model in NETWORKS else new_backbone(self.model, self.preset, self.sizes or {}).seen
        config = read_config(folder) if (folder := locate(source)).exists() else {}
        return dict(config.get("state", config).get("backbone", {}).get("seen", {}))

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Return what the head's classifier is given, as (trials, features)."""
        trials, network = self.conform(X), self.network_
        inputs = self._inputs(trials.signals)
        described = in_blocks(lambda x: network.describe(x, trials.channels), inputs, self._place)
        return described.numpy()

    def as_module(self, X: Any) -> tuple[torch.nn.Module, Tensor]:
        """Return a plain torch module and its scaled inputs, for tools that explain a network.

        The module gives logits, or standardised values, and shares this decoder's weights.
        """
        trials = self.conform(X)
        return OnMontage(self.network_, trials.channels).eval(), self._inputs(trials.signals).to(self._place)

    @property
    def _place(self) -> torch.device:
        return choose_device(self.device)

    def _source(self) -> Any:
        if not isinstance(self.pretrained, str | PathLike | Backbone | None):
            raise InputError(f"pretrained is a folder, a name or none, not {self.pretrained!r}")
        if isinstance(self.pretrained, str) and self.pretrained.lower() in ("auto", "none"):
            usual = self.pretrained.lower() == "auto" and self.preset == "small" and not self.sizes
            return SHIPPED / self.model if usual and (SHIPPED / self.model).is_dir() else None
        return self.pretrained

    def _fit(self, training: Labelled, validation: Labelled | None, run: Run) -> None:
        self._check()
        source = self._source()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(int(self.seed))
            if source is None:
                backbone = new_backbone(self.model, self.preset, self.sizes or {})
            else:
                backbone = deepcopy(source) if isinstance(source, Backbone) else load_backbone(source)
                if (name := backbone.settings.get("model", backbone.name)) != self.model:
                    raise InputError(f"the pre-trained model is {name}, and cannot be the start of {self.model}")
                if self.sizes or self.preset not in ("small", backbone.preset):
                    raise InputError("a pre-trained model has its own size and tokenizer, so none can be given")
            if (self.augment or self.mixup) and (self.frozen or not backbone.continuous):
                raise InputError("trials cannot be augmented or mixed where features or tokens are computed once")
            given = {f.name: value for f in fields(Recipe) if (value := getattr(self, f.name, None)) is not None}
            # Lower rates for lower layers protect what was learnt. Random weights hold nothing to protect.
            recipe = replace(backbone.recipe, layer_decay=1.0) if source is None else backbone.recipe
            self.recipe_ = replace(recipe, **{"scaling": backbone.record.get("scaling", recipe.scaling)} | given)
            backbone.record["scaling"] = self.recipe_.scaling
            if (self.recipe_.head == "own") != (self.model in NETWORKS) or (self.frozen and self.model in NETWORKS):
                raise InputError(f"{', '.join(NETWORKS)} have their own head, and cannot be frozen or take another")
            self.deviation_ = typical_deviation(training.signals)
            values = training.targets
            self.targets_ = (float(values.mean()), float(values.std()) or 1.0) if self.task == "regression" else (0, 1)
            self.unplaced_ = [] if source is None else backbone.unplaced(self.channels_)
            self._assemble(backbone)
        for name, subjects in self.subjects_.items():
            backbone.seen[name] = sorted({*backbone.seen.get(name, ()), *subjects})
        budget = {"minutes": self.minutes, "updates": self.updates, "epochs": self.epochs}
        self._train(training, validation, self.recipe_, budget, run)

    def _adapt(self, training: Labelled, validation: Labelled | None) -> None:
        epochs = -(-self.recipe_.epochs // 2) if self.adapt_epochs is None else self.adapt_epochs
        if epochs:
            recipe = replace(self.recipe_, batch_size=-(-self.recipe_.batch_size // 2), warmup=0.06)
            self._train(training, validation, recipe, {"epochs": epochs}, Run(), further=True)

    def _check(self) -> None:
        for name, most in _GREATEST.items():
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, Real) and 0 <= float(value) <= most
            ):
                raise InputError(f"{name} must be a number from 0 to {most}, not {value!r}")
        for name, least in _LEAST_WHOLE.items():
            if (value := getattr(self, name)) is not None and not (isinstance(value, Integral) and int(value) >= least):
                raise InputError(f"{name} must be a whole number from {least}, not {value!r}")
        if self.minutes is not None and not isinstance(self.minutes, Real):
            raise InputError(f"minutes must be a number, not {self.minutes!r}")
        for name in ("sizes", "pooling"):
            if not isinstance(getattr(self, name), Mapping | None):
                raise InputError(f"{name} takes names with values, not {getattr(self, name)!r}")
        for name in ("frozen", "augment", "balance"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}")
        if self.scaling not in (None, *SCALINGS):
            raise InputError(f"there is no scaling {self.scaling!r}; choose from {', '.join(SCALINGS)}")

    def _assemble(self, backbone: Backbone) -> None:
        rate = backbone.sfreq or self.sfreq_
        outputs = 1 if self.task == "regression" else len(self.classes_)
        samples = self._signals(np.zeros((1, 1, self.samples_), np.float32), rate).shape[-1]
        backbone.cpu().adopt(Shape(tuple(self.channels_), samples, rate, outputs))
        with torch.no_grad():
            example = backbone.eval()(backbone.prepare(torch.randn(2, len(self.channels_), samples)), self.channels_)
        head = Head(self.recipe_.head, example, outputs, backbone.preset, **self.pooling or {})
        self.network_ = Network(backbone, head).eval()

    def _signals(self, signals: NDArray[np.float32], rate: float) -> NDArray[np.float32]:
        return Trials.of(signals, self.sfreq_, ()).at_rate(rate).signals

    def _inputs(self, signals: NDArray[np.float32]) -> Tensor:
        backbone = self.network_.to(self._place).eval().backbone
        scaled = scale(self._signals(signals, backbone.sfreq or self.sfreq_), self.recipe_.scaling, self.deviation_)
        return in_blocks(backbone.prepare, torch.tensor(scaled), self._place)

    def _tensors(self, data: Labelled) -> tuple[Tensor, Tensor]:
        targets = torch.tensor(data.targets)
        if self.task == "regression":
            targets = ((targets - self.targets_[0]) / self.targets_[1]).float()
        return self._inputs(data.signals), targets

    def _objective(self, targets: NDArray[Any], recipe: Recipe) -> Objective:
        if self.task == "regression":
            return Objective(None)
        counts = np.bincount(targets, minlength=len(self.classes_))
        even = len(targets) / np.count_nonzero(counts) / np.maximum(counts, 1)
        weights = np.where(counts > 0, even, 1.0) if self.balance else np.ones(len(counts))
        return Objective(torch.tensor(weights).float(), recipe.label_smoothing)

    def _train(
        self,
        training: Labelled,
        validation: Labelled | None,
        recipe: Recipe,
        budget: dict[str, Any],
        run: Run,
        *,
        further: bool = False,
    ) -> None:
        if validation is None:
            training, validation = _hold_out(training, by_class=self.task == "classification")
        network, channels, place = self.network_, self.channels_, self._place
        objective = self._objective(training.targets, recipe)
        (inputs, targets), (held, held_targets) = self._tensors(training), self._tensors(validation)
        self.training_: dict[str, Any] = {"trials": len(inputs), "validation_trials": len(held)}
        model: torch.nn.Module = network
        if self.frozen:
            model = network.head.classifier
            inputs, held = (in_blocks(lambda x: network.describe(x, channels), part, place) for part in (inputs, held))
            if network.head.linear and not further:
                if run.resume:
                    raise InputError("a linear probe is fitted at once, and has nothing to resume")
                self.training_["best"] = fit_probe(network.head, objective, (inputs, targets), (held, held_targets))
                return

        def forward(batch: Tensor) -> Tensor:
            outputs: Tensor = model(batch) if self.frozen else model(batch, channels)
            return outputs

        if all(value is None for value in budget.values()):
            per_epoch = -(-len(inputs) // recipe.batch_size)
            budget = {"epochs": max(recipe.epochs, -(-recipe.least_updates // per_epoch))}
        signals = network.backbone.continuous and not self.frozen
        outcome = train(
            model,
            supervised_step(
                model,
                forward,
                inputs,
                targets,
                objective,
                mixup=recipe.mixup * signals,
                augment=self.augment and signals,
            ),
            optimizer=torch.optim.AdamW(parameter_groups(network, recipe), fused=place.type != "mps"),
            samples=len(inputs),
            batch_size=recipe.batch_size,
            validate=lambda: objective.validate(in_blocks(forward, held, place), held_targets),
            **budget,
            schedule=rise_then_cosine(recipe.warmup),
            clip=5.0,
            seed=int(self.seed),
            device=self.device,
            checkpoint=run.checkpoint,
            resume=run.resume,
            identity=self._identity(training) if run.checkpoint else {},
            keep=run.keep,
            on_progress=run.on_progress,
        )
        network.eval()
        self.training_ |= {key: value for key, value in asdict(outcome).items() if key != "main"}
        # Only a caller that keeps the best weights has a use for half a fit. In a loop of fits, Ctrl-C must end all.
        if outcome.stopped == "interrupt" and run.keep is None:
            raise KeyboardInterrupt

    def _identity(self, training: Labelled) -> dict[str, Any]:
        digest = hashlib.sha256(np.ascontiguousarray(training.signals).data)
        digest.update(training.targets.tobytes())
        recipe = {name: value for name, value in asdict(self.recipe_).items() if name != "epochs"}
        chosen = {name: getattr(self, name) for name in ("model", "preset", "frozen", "augment", "balance")}
        chosen["pooling"] = str(dict(self.pooling or {}))
        return {"data": digest.hexdigest()[:16], **chosen, **recipe, **start_identity(self.network_.backbone)}

    def _outputs(self, trials: Trials) -> NDArray[np.float64]:
        inputs = self._inputs(trials.signals)
        outputs = in_blocks(lambda x: self.network_(x, trials.channels), inputs, self._place).double()
        if self.task == "regression":
            return (outputs * self.targets_[1] + self.targets_[0]).numpy()
        return outputs.softmax(1).numpy()

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        config = {"backbone": describe_backbone(self.network_.backbone), "recipe": asdict(self.recipe_)}
        numbers = {"deviation": self.deviation_, "targets": self.targets_, "unplaced": self.unplaced_}
        return config | numbers | {"training": self.training_}, weights_of(self.network_)

    def _restore(self, config: dict[str, Any], arrays: Arrays) -> None:
        self.recipe_, self.deviation_ = Recipe(**config["recipe"]), config["deviation"]
        self.targets_, self.unplaced_, self.training_ = config["targets"], config["unplaced"], config["training"]
        with torch.random.fork_rng([]):
            self._assemble(restore_backbone(config["backbone"], arrays))
        load_weights(self.network_.head, arrays, "head.")


def _hold_out(data: Labelled, *, by_class: bool) -> tuple[Labelled, Labelled]:
    """Set aside the last fifth of each class. Neighbouring trials are alike, so a random fifth would flatter."""
    held = np.zeros(len(data.targets), bool)
    kinds = data.targets if by_class else np.zeros(len(held))
    for members in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
        held[members[len(members) - min(-(-len(members) // 5), len(members) - 1) :]] = True
    if not held.any():
        raise InputError(f"{len(held)} trials are too few to set some aside for validation")
    return Labelled(data.signals[~held], data.targets[~held]), Labelled(data.signals[held], data.targets[held])
