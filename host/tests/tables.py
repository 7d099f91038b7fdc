"""Tables that the defaults were not tuned on. Run this file to print the manual's figures."""

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lightloop as ll


def raman(random, rows, columns, classes, line):
    """Weak Lorentzian lines on a fluorescence background, with shot noise and a varying laser."""
    axis, y = np.linspace(0, 1, columns), np.arange(rows) % classes

    def lines(count):
        return (1 / (1 + ((axis - random.random((count, 1))) / 0.004) ** 2)).sum(axis=0)

    own = np.array([lines(4) for _ in range(classes)])
    background = random.uniform(1, 4, (rows, 1)) * np.exp(-axis * random.uniform(0, 2, (rows, 1)))
    light = random.uniform(0.8, 1.2, (rows, 1)) * (background + lines(10) + line * own[y])
    return random.poisson(2000 * light), y


def clouds(random, rows, columns, classes, apart, shares=None, noise=0):
    """Correlated Gaussian classes, followed by `noise` columns that mean nothing."""
    y = random.choice(classes, rows, p=shares) if shares else np.arange(rows) % classes
    x = random.normal(0, apart, (classes, columns))[y] + random.normal(size=(rows, columns))
    x += random.normal(size=(rows, 1)) * random.normal(size=columns)
    return np.hstack([x, random.normal(size=(rows, noise))]), y


def skewed(random):
    x, y = clouds(random, 1500, 12, 3, 0.6)
    return np.exp(x) * np.logspace(-6, 6, 12), y


#: By name: how to make the table, and how many of its rows train.
TABLES = {
    "spectra, 200 columns": (lambda r: raman(r, 1300, 200, 6, 0.06), 300),
    "spectra, 1,024 columns": (lambda r: raman(r, 1400, 1024, 8, 0.03), 400),
    "spectra, 2,048 columns": (lambda r: raman(r, 1060, 2048, 3, 0.04), 60),
    "spectra, 4,000 columns": (lambda r: raman(r, 1250, 4000, 5, 0.02), 250),
    "150 classes": (lambda r: clouds(r, 3600, 48, 150, 0.8), 2100),
    "30 rows": (lambda r: clouds(r, 1030, 10, 3, 1.0), 30),
    "rare classes": (lambda r: clouds(r, 4000, 16, 4, 0.8, [0.9, 0.05, 0.03, 0.02]), 1000),
    "skewed columns": (skewed, 500),
    "mostly noise": (lambda r: clouds(r, 1500, 8, 2, 0.8, noise=392), 500),
    "iris": (lambda _: datasets.load_iris(return_X_y=True), 75),
    "wine": (lambda _: datasets.load_wine(return_X_y=True), 89),
    "breast cancer": (lambda _: datasets.load_breast_cancer(return_X_y=True), 285),
    "digits, 64 columns": (lambda _: datasets.load_digits(return_X_y=True), 900),
}


def table(name):
    """x_train, x_test, y_train and y_test."""
    make, rows = TABLES[name]
    x, y = make(np.random.default_rng(200))
    return train_test_split(x, y, train_size=rows, random_state=200, stratify=y)


def logistic():
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))


def points(name, model):
    """The test accuracy in per cent. Where classes are rare, the balanced accuracy follows."""
    x, x_test, y, y_test = table(name)
    guesses = model.fit(x, y).predict(x_test)
    scores = [accuracy_score, balanced_accuracy_score][: 1 + ("rare" in name)]
    return 100 * np.array([score(y_test, guesses) for score in scores])


if __name__ == "__main__":
    for name, (_, rows) in TABLES.items():
        kinds = ll.DeepReservoir, ll.ForwardForward, ll.FloatNetwork
        models = [logistic(), *(kind(progress=False) for kind in kinds)]
        cells = [", ".join(f"{each:.1f}" for each in points(name, model)) for model in models]
        baseline = models[1].evaluate(*table(name)[1::2])["linear_accuracy"]
        print(f"| {name} | {rows:,} | {' | '.join(cells)} | {100 * baseline:.1f} |")
