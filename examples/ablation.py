"""An ablation for a paper: python ablation.py [PLOT]

It asks whether Student's t and weight decay help, on noise with heavy tails.
"""

import sys

import numpy as np
import optax

from jaxregress import HeteroscedasticMLP, plots, student_t_nll, sweep

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, (3000, 1))
y = np.sin(2 * x[:, 0]) + 0.3 * rng.standard_t(3, 3000)

runs = sweep(
    HeteroscedasticMLP((32,)),
    x[:500],
    y[:500],
    validation=(x[500:1500], y[500:1500]),
    seeds=range(5),
    loss=student_t_nll,
    optimizer=optax.adamw,
    learning_rates=[1e-2],
    grid={"df": [3, 100], "weight_decay": [0.0, 0.1, 3.0]},  # at df 100, t is all but Gaussian
)
print(runs.summary("nll"), runs.paired("nll", df=100), sep="\n\n")
print("\nThe best setting:", runs.best())

lower, upper = runs.ensemble().predict_distribution(x[1500:]).interval(0.9)
coverage = np.mean((lower < y[1500:]) & (y[1500:] < upper))
print(f"Its seeds' ensemble covers {coverage:.1%} of the test rows.")

figure = plots.paired_differences(runs, "nll", df=100).figure
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "ablation.png")
