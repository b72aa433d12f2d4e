"""Thompson sampling with one head for each customer: `scan` over rounds, `vmap` over customers."""

import jax
import jax.numpy as jnp

from jaxregress import blr

CUSTOMERS, ROUNDS, OFFERS, FEATURES, NOISE = 200, 100, 10, 6, 0.5


def serve(key):
    taste_key, rounds_key = jax.random.split(key)
    taste = jax.random.normal(taste_key, (FEATURES,))

    def one_round(posterior, key):
        offers_key, draw_key, noise_key = jax.random.split(key, 3)
        offers = jax.random.normal(offers_key, (OFFERS, FEATURES))
        guess = blr.sample(draw_key, posterior)[0, 0]
        chosen = offers[jnp.argmax(offers @ guess)][None]
        reward = chosen @ taste + NOISE * jax.random.normal(noise_key)
        regret = jnp.max(offers @ taste) - (chosen @ taste)[0]
        return blr.condition(posterior, chosen, reward), regret

    prior = blr.posterior(blr.init(FEATURES, fit_intercept=False, noise_variance=NOISE**2))
    return jax.lax.scan(one_round, prior, jax.random.split(rounds_key, ROUNDS))[1]


regret = jax.jit(jax.vmap(serve))(jax.random.split(jax.random.key(0), CUSTOMERS)).mean(axis=0)
print(f"mean regret: {regret[0]:.2f} in the first round, {regret[-10:].mean():.2f} in the last ten")
