"""PPO on an environment that changes at each level. Which networks go on learning?

KERAS_BACKEND=jax python recipes/ppo.py                   # under five minutes
KERAS_BACKEND=jax python recipes/ppo.py --preset medium --env Acrobot-v1 --change offset

It needs Gymnasium. The agent is the function `ppo`, and the comparison is at the end of the file.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_plastic_launcher import run_recipe

if TYPE_CHECKING:
    from keras_plastic.experiments import Run

DIAGNOSTICS = ("dormant_fraction", "effective_rank", "weight_magnitude", "spectral_norm")


def ppo(
    run: "Run",
    *,
    env: str = "CartPole-v1",  # any of Gymnasium's with discrete actions
    change: str = "offset",  # from level to level; see kp.control.Levels
    levels: int = 10,
    iterations: int = 60,  # in each level
    log_every: int = 10,  # iterations
    max_episode_steps: int = 400,
    normalize_observations: bool = False,
    # The two networks.
    activation: Any = "relu",
    normalization: str | None = None,
    width: int = 64,
    depth: int = 2,
    max_norm: float | None = None,  # a cap on each hidden unit's incoming weights
    methods: Sequence[Any] = (),
    # The algorithm.
    learning_rate: float | None = None,  # of Adam; by default 1e-3
    optimizer: Any = None,  # a Keras optimizer to copy, in place of that
    num_envs: int = 16,
    num_steps: int = 64,  # of each environment, in an iteration
    epochs: int = 4,
    batch_size: int = 64,
    gamma: float = 0.99,
    gae_lambda: float = 0.95,
    clip: float = 0.2,
    entropy_weight: float = 0.01,
    max_grad_norm: float = 0.5,
    reward_scale: float = 0.05,
) -> dict[str, float | None]:
    import keras  # only now, so that the launcher can set it up, and answer `--help` at once
    from keras import ops

    import keras_plastic as kp

    if optimizer is None:
        optimizer = keras.optimizers.Adam(1e-3 if learning_rate is None else learning_rate)
    elif learning_rate is not None:
        raise ValueError("Give the rate in `optimizer`, and leave `learning_rate` out.")
    random = np.random.default_rng(run.seed)
    envs = kp.control.make_envs(
        env,
        num_envs,
        change=change,
        max_episode_steps=max_episode_steps,
        normalize=normalize_observations,
        seed=run.seed,
    )
    shape = envs.single_observation_space.shape
    if not hasattr(envs.single_action_space, "n"):
        raise ValueError(f"This PPO takes discrete actions. {env} has {envs.single_action_space}.")
    num_actions = int(envs.single_action_space.n)

    def network(outputs: int, seed: int) -> keras.Model:
        model = kp.zoo.mlp(
            input_shape=shape,
            num_classes=outputs,
            width=width,
            depth=depth,
            activation=activation,
            normalization=normalization,
            seed=seed,
        )
        if max_norm is not None:
            for number in range(1, depth + 1):
                kernel = model.get_layer(f"hidden{number}").kernel
                kernel.constraint = keras.constraints.MaxNorm(max_norm)
        model = kp.with_methods(model, methods, seed=seed, verbose=False)
        clipped = optimizer.get_config() | {"global_clipnorm": max_grad_norm}
        model.compile(type(optimizer).from_config(clipped))
        return model

    def policy_loss(logits: Any, actions: Any, old_log_probs: Any, advantages: Any) -> Any:
        log_probs = ops.log_softmax(logits)
        chosen = ops.sum(log_probs * ops.one_hot(actions, num_actions), axis=1)
        ratio = ops.exp(chosen - old_log_probs)
        gain = ops.minimum(ratio * advantages, ops.clip(ratio, 1 - clip, 1 + clip) * advantages)
        entropy = -ops.mean(ops.sum(ops.exp(log_probs) * log_probs, axis=1))
        return -ops.mean(gain) - entropy_weight * entropy, entropy

    def value_loss(values: Any, returns: Any) -> Any:
        return 0.5 * ops.mean(ops.square(values[:, 0] - returns))

    actor = network(num_actions, seed=2 * run.seed)
    critic = network(1, seed=2 * run.seed + 1)
    policy = kp.compile_call(lambda observations: ops.log_softmax(actor(observations)))
    value = kp.compile_call(critic)
    update_actor = kp.compile_step(actor, policy_loss, seed=run.seed)
    update_critic = kp.compile_step(critic, value_loss, seed=run.seed)

    # One rollout. Each observation is followed by the next, so there is one more of those.
    observations = np.zeros((num_steps + 1, num_envs, *shape), "float32")
    ended = np.zeros((num_steps + 1, num_envs), bool)  # whether it is its episode's last
    log_probs = np.zeros((num_steps, num_envs, num_actions), "float32")
    actions = np.zeros((num_steps, num_envs), "int32")
    rewards = np.zeros((num_steps, num_envs), "float32")
    terminated = np.zeros((num_steps, num_envs), bool)
    curve = []

    for level in range(levels):
        observations[-1], _ = envs.reset(options={"level": level})
        ended[-1] = False

        for iteration in range(1, iterations + 1):
            # Act. The largest of the log-probabilities plus Gumbel noise is a draw from the policy.
            observations[0], ended[0] = observations[-1], ended[-1]
            noise = random.gumbel(size=log_probs.shape)
            for t in range(num_steps):
                log_probs[t] = policy(observations[t])
                actions[t] = (log_probs[t] + noise[t]).argmax(axis=1)
                observations[t + 1], rewards[t], terminated[t], cut, _ = envs.step(actions[t])
                ended[t + 1] = terminated[t] | cut

            # Estimate the advantages. An episode that was only cut keeps the value of its end.
            values = value(observations.reshape(-1, *shape)).reshape(-1, num_envs)
            advantages = reward_scale * rewards + gamma * values[1:] * ~terminated - values[:-1]
            carried = gamma * gae_lambda * ~ended[1:]
            for t in reversed(range(num_steps - 1)):
                advantages[t] += carried[t] * advantages[t + 1]
            returns = advantages + values[:-1]

            # Learn. The step after an episode's end only starts the next one, and is left out.
            is_real = ~ended[:-1]
            advantages -= advantages[is_real].mean()
            advantages /= advantages[is_real].std() + 1e-8
            batches = max(1, is_real.size // batch_size)
            rows = np.concatenate(
                [
                    np.resize(random.permutation(np.flatnonzero(is_real)), (batches, batch_size))
                    for _ in range(epochs)
                ]
            )
            at = np.unravel_index(rows, is_real.shape)
            for_actor = observations[at], actions[at], log_probs[(*at, actions[at])], advantages[at]
            for_critic = observations[at], returns[at]
            _, entropies = update_actor.many(*for_actor)
            value_losses = update_critic.many(*for_critic)

            if iteration % log_every == 0 or iteration == iterations:
                curve.append(envs.take_mean_return())
                row = {
                    "return": curve[-1],
                    "entropy": entropies.mean(),
                    "value_loss": value_losses.mean(),
                }
                if iteration == iterations:
                    measured = kp.diagnostics.measure(actor, observations[:-1][is_real])
                    row |= {name: measured.get(name) for name in DIAGNOSTICS}
                    row |= update_actor.resets()
                run.log(row, step=(level * iterations + iteration) * is_real.size)

        if level < levels - 1:  # only for methods that are told where tasks end, with examples
            for update, columns in (update_actor, for_actor), (update_critic, for_critic):
                last = [np.concatenate(column[:batches]) for column in columns]
                update.end_task(*last, next_task=last)  # the next level has no examples yet

    envs.close()
    if mean_of(curve) is None:
        raise ValueError("No episode ended. Give each level more `iterations`.")
    rows_in_a_level = len(curve) // levels
    return {
        "first_level_return": mean_of(curve[:rows_in_a_level]),
        "last_levels_return": mean_of(curve[-3 * rows_in_a_level :]),
    }


def mean_of(returns: list[float | None]) -> float | None:
    """Returns the mean over the rows in which an episode ended."""
    known = [value for value in returns if value is not None]
    return float(np.mean(known)) if known else None


# The comparison.

ROWS: dict[str, dict[str, Any]] = {
    "ReLU": {},
    "tanh": {"function": {"activation": "tanh"}},
    "Layer norm": {"function": {"normalization": "layer"}},
    "CReLU": {"function": {"activation": "crelu"}},
    "Deep Fourier": {"function": {"activation": "fourier"}},
    "Stable Fourier": {"function": {"activation": "stable_fourier"}},
    "Running Fourier": {"function": {"activation": "running_fourier"}},
    "L2 init": {"methods": ["l2_init"]},
    "ReDo": {"methods": ["redo"]},
    "Continual backprop": {"methods": ["continual_backprop"]},
    "Capped weights": {"function": {"max_norm": 1.5}},
    "Normalized observations": {"function": {"normalize_observations": True}},
    "Fresh network ‡": {"methods": ["fresh_network"]},
}
FURTHER_ROWS: dict[str, dict[str, Any]] = {  # which run only if `--only` names them
    "Deep Fourier + L2 init": ROWS["Deep Fourier"] | ROWS["L2 init"],
    "Deep Fourier, normalized": {
        "function": {"activation": "fourier", "normalize_observations": True}
    },
    "Fresh Deep Fourier ‡": ROWS["Deep Fourier"] | ROWS["Fresh network ‡"],
}
# Every row gets six trials: six rates, or three rates with two values of its own setting.
SIX_RATES = [1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3]
THREE_RATES = [3e-4, 1e-3, 3e-3]
OWN_SETTINGS = {
    "L2 init": {"methods.strength": [1e-4, 1e-3]},
    "Deep Fourier + L2 init": {"methods.strength": [1e-4, 1e-3]},
    "ReDo": {"methods.threshold": [0.025, 0.1]},
    "Continual backprop": {"methods.replacement_rate": [1e-4, 1e-3]},
    "Capped weights": {"function.max_norm": [0.5, 1.5]},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: None = None
    seeds: int
    tuning_seeds: list[int] | None = None  # without any, nothing is tuned
    extend: int = 0  # how many values a grid may gain where its best is at an edge
    env: str = "CartPole-v1"
    change: str = "offset"
    iterations: int = 60
    only: list[str] | None = None  # by default all of ROWS
    activation: list[str] | None = None
    method: list[str] | None = None


PRESETS = {
    "quick": Settings(seeds=3, only=["tanh", "Deep Fourier", "Stable Fourier", "L2 init"]),
    "medium": Settings(seeds=10, tuning_seeds=[101, 102]),
}
FLAGS = {
    "--env": {"help": "one of Gymnasium's, with discrete actions"},
    "--change": {"choices": ["offset", "physics", "permutation", "none"]},
    "--iterations": {"type": int, "help": "in each level, of 1,024 steps each"},
    "--extend": {"type": int, "help": "values to add to a grid whose best is at an edge"},
    "--only": {"nargs": "*", "choices": [*ROWS, *FURTHER_ROWS], "help": "the rows beside ReLU"},
    "--activation": {"nargs": "+", "help": "add a row for each: a name, or file.py:Layer"},
    "--method": {"nargs": "+", "help": "add a row for each: a name, or file.py:Name"},
}
FOLDER_SETTINGS = ["env", "change"]


def comparison(settings: Settings, data: Any) -> dict[str, Any]:
    chosen = ROWS if settings.only is None else ["ReLU", *settings.only]
    variants = {label: dict((ROWS | FURTHER_ROWS)[label]) for label in chosen}
    for name in settings.activation or []:
        variants[name] = {"function": {"activation": {"name": name} if ":" in name else name}}
    for name in settings.method or []:
        variants[name] = {"methods": [name]}
    if settings.tuning_seeds:
        for label, variant in variants.items():
            own = OWN_SETTINGS.get(label, {})
            variant["grid"] = {"function.learning_rate": THREE_RATES if own else SIX_RATES, **own}
    return {
        "function": {
            "name": f"{Path(__file__).absolute()}:ppo",
            "env": settings.env,
            "change": settings.change,
            "iterations": settings.iterations,
        },
        "variants": variants,
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
        "threads": 1,
        "report": {"metric": "return", "over": "mean", "step_label": "Environment steps"},
    }


EXPERIMENTS = {"ppo": comparison}

if __name__ == "__main__":
    run_recipe(globals())
