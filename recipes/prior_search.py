"""Q-learning against random search, and how their best priors do on every class.

    python recipes/prior_search.py                 # each search's folder has figure 2
    python recipes/prior_search.py --classes 0 1   # hypothesis 4: search on the first task only

The figure is that of "Neural Architecture Search of Deep Priors". docs/deep-priors.md has the
presets.
"""

from _recipe import recipe_parser

import keras_plastic_launcher


@keras_plastic_launcher.plain_errors()
def main() -> None:
    parser = recipe_parser(__doc__)
    parser.add_argument("--classes", type=int, nargs="+", help="the only ones that searches see")
    parser.add_argument("--trials", type=int, help="of each search")
    options = parser.parse_args()
    keras_plastic_launcher.prepare()
    import numpy as np
    from _study import Study, band

    study = Study("-".join(["prior_search", *map(str, options.classes or [])]), options)
    shared = {"classes": options.classes} | (
        {} if options.trials is None else {"max_trials": options.trials}
    )
    axes, rows = study.axes("Trial", "Best validation accuracy so far (%)"), {}
    for label, epsilon in {"Q-learning": None, "Random search": 1}.items():
        found = {
            seed: study.search(
                f"{label.lower()}-{seed}".replace(" ", "-"), seed=seed, epsilon=epsilon, **shared
            )
            for seed in study.seeds
        }
        rewards = np.array([[t["reward"] or 0 for t in one.trials] for one in found.values()])
        best = {seed: one.best[0]["architecture"] for seed, one in found.items()}
        band(axes, range(1, rewards.shape[1] + 1), np.maximum.accumulate(rewards, axis=1), label)
        rows[f"{label}: best reward"] = rewards.max(axis=1).tolist()
        rows[f"{label}: mean reward, last fifth"] = (
            rewards[:, 4 * rewards.shape[1] // 5 :].mean(1).tolist()
        )
        rows[f"{label}: best prior, exact head, test"] = study.measure(
            f"{label} of {rewards.shape[1]} trials",
            lambda priors, seed: study.accuracy(study.encoder(priors[seed], seed, options.classes)),
            best,
        )
    study.table("Accuracy", rows)
    study.save(axes)


if __name__ == "__main__":
    main()
