"""The README's picture: python examples/drifting_demand.py docs/drift.png"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxregress import HeteroscedasticRegressor, plots

rng = np.random.default_rng(0)
hours = np.arange(24 * 100)
table = pd.DataFrame({"hour": hours % 24, "rain": rng.random(len(hours)) < 0.05})
usual = (60 + 40 * np.sin((table.hour - 9) * np.pi / 12)) * np.where(table.rain, 0.7, 1)
growth = 1 + 0.8 * np.clip(hours / 24 - 70, 0, None) / 30
demand = (usual * growth * rng.lognormal(0, 0.08, len(hours))).to_numpy()

past, later, shown = slice(24 * 70), slice(24 * 70, -96), slice(-96, None)
model = HeteroscedasticRegressor().fit(table[past], demand[past])
frozen = model.predict_distribution(table[shown])
adapted = model.partial_fit(table[later], demand[later]).stream(table[shown], demand[shown])

figure = Figure((10, 3), dpi=110, layout="constrained")
axes, coverages = figure.subplots(1, 2, sharey=True), []
for ax, name, prediction in zip(axes, ("Frozen", "Adapting"), (frozen, adapted), strict=True):
    lower, upper = prediction.interval(0.9)
    coverages.append(np.mean((lower < demand[shown]) & (demand[shown] < upper)))
    plots.bands(prediction, demand[shown], x=hours[shown] / 24, x_label="day", ax=ax)
    ax.set_title(f"{name}: 90% intervals hold {coverages[-1]:.0%}", loc="left")
    ax.legend(frameon=False, ncols=3, loc="upper left")
axes[0].set(ylabel="demand (made-up data)", ylim=(0, 250))
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "drift.png")
