"""A target in the plane, followed from its range and bearing by a nonlinear Kalman filter."""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist

START = np.array([60.0, 20.0])
SPEED = np.array([-0.5, 1.0])
MANOEUVRE, RANGE_ERROR, BEARING_ERROR = 0.05, 0.5, 0.02


def tracker(distance, bearing):
    """The sensor is at the origin. The target keeps off the negative x axis, where bearings jump by 2π."""

    def step(carry, readings):
        position, velocity = carry
        velocity = ppl.sample("velocity", dist.Normal(velocity, MANOEUVRE).to_event(1))
        position = ppl.deterministic("position", position + velocity)
        east, north = position
        ppl.observe("distance", dist.Normal(jnp.hypot(east, north), RANGE_ERROR), readings[0])
        ppl.observe("bearing", dist.Normal(jnp.arctan2(north, east), BEARING_ERROR), readings[1])
        return (position, velocity), None

    position = ppl.sample("first_position", dist.Normal(START, 3).to_event(1))
    velocity = ppl.sample("first_velocity", dist.Normal(SPEED, 0.5).to_event(1))
    ppl.scan("time", step, (position, velocity), (distance, bearing))


def simulate(steps=60, seed=0):
    """The data, and the positions behind it."""
    generator = np.random.default_rng(seed)
    positions = START + (SPEED + generator.normal(0, MANOEUVRE, (steps, 2)).cumsum(0)).cumsum(0)
    east, north = positions.T
    return {
        "distance": generator.normal(np.hypot(east, north), RANGE_ERROR),
        "bearing": generator.normal(np.arctan2(north, east), BEARING_ERROR),
    }, positions


if __name__ == "__main__":
    data, positions = simulate()
    posterior = ppl.infer(tracker, {name: y[:50] for name, y in data.items()}, engine=ppl.Kalman("unscented"))
    print(posterior.explain())
    for time in range(50, 60):
        posterior = posterior.update({name: y[time : time + 1] for name, y in data.items()})
        now = posterior.filtered("position")
        print(time, now.mean[-1].round(1), "±", now.sd[-1].round(1), "truly", positions[time].round(1))
