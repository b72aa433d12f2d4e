"""Price adverts from their words: a tuned head on a pretrained network's sentence embeddings.

    pip install ".[embeddings]" && python examples/head_on_embeddings.py [MODEL]

MODEL is a name on the Hugging Face hub, or a folder. The head sees 60 rows of 384 features.
"""

import sys

import numpy as np
from sentence_transformers import SentenceTransformer

from jaxregress import blr, metrics

MODEL = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
PRICES = {"mug": 8, "novel": 12, "lamp": 40, "guitar": 250, "sofa": 600, "laptop": 900, "car": 9000}
CONDITIONS = {"broken": 0.2, "worn": 0.5, "used": 0.7, "mint": 1.0, "brand new": 1.2}
PHRASES = "For sale: a {} {}", "Selling my {} {}, collection only", "One {} {}, no time wasters"

rng = np.random.default_rng(0)
items, conditions = (rng.choice(list(choices), 300) for choices in (PRICES, CONDITIONS))
adverts = [rng.choice(PHRASES).format(*words) for words in zip(conditions, items, strict=True)]
fair = [PRICES[item] * CONDITIONS[state] for item, state in zip(items, conditions, strict=True)]
log_price = np.log(fair) + 0.25 * rng.normal(size=300)

features = SentenceTransformer(MODEL).encode(adverts)
state = blr.tune(blr.update(blr.init(features.shape[1]), features[:60], log_price[:60]))
prediction = blr.predict(blr.posterior(state), features[60:])

rmse = metrics.rmse(prediction.mean, log_price[60:])
coverage = metrics.coverage(*metrics.interval(prediction.mean, prediction.std, 0.9), log_price[60:])
print(f"RMSE {rmse:.2f}, where the mean alone has {log_price[60:].std():.2f}")
print(f"90% intervals cover {coverage:.0%}")
