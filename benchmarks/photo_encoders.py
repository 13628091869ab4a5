"""Compare encoders on a folder of photos, over random splits into two thirds and one third.

python benchmarks/photo_encoders.py FOLDER photos resnet.keras

An encoder is a deep prior or a .keras file with a fixed input size. The head is that of
`keras-plastic learn`.
"""

import argparse

import keras_plastic_launcher


@keras_plastic_launcher.plain_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("encoders", nargs="+")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--calibrate", action="store_true", help="priors, on each training set")
    options = parser.parse_args()
    keras_plastic_launcher.prepare()
    import keras
    import numpy as np

    import keras_plastic as kp

    for name in options.encoders:
        encoder = (keras.saving.load_model if name.endswith(".keras") else kp.zoo.deep_prior)(name)
        _, height, width, channels = encoder.input_shape
        data = kp.data.load(
            options.folder, image_size=(height, width), channels=channels, validation=0
        )
        x, y = data.train.arrays()
        z = encoder.predict(x, verbose=0)
        figures = []
        for seed in range(options.splits):
            train, test = np.split(
                np.random.RandomState(seed).permutation(len(y)), [len(y) * 2 // 3]
            )
            if options.calibrate and not name.endswith(".keras"):
                z = kp.zoo.deep_prior(name, calibration=x[train]).predict(x, verbose=0)
            head = kp.incremental.ExactHead(balanced=True, standardize=False)
            clf = kp.IncrementalClassifier(None, head=head)
            confidence = clf.learn(z[train], y[train]).predict_proba(z[test]).max(axis=1).mean()
            figures.append((100 * clf.score(z[test], y[test]), 100 * confidence))
        accuracy, confidence = np.mean(figures, axis=0)
        spread, commonest = np.std(figures, axis=0)[0], np.bincount(y).max() / len(y)
        print(
            f"{name}: accuracy {accuracy:.1f}% (standard deviation {spread:.1f}), "
            f"mean confidence {confidence:.1f}%; the largest class is {commonest:.1%}"
        )


if __name__ == "__main__":
    main()
