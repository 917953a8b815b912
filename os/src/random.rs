//! Random numbers. Outside a simulation they are fit for keys.

use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::distr::{Distribution, StandardUniform};
use rand::{Rng, RngCore};

/// A generator, for code that draws several numbers.
#[cfg(not(feature = "simulation"))]
#[inline]
pub fn generator() -> impl RngCore {
    rand::rng()
}

/// A generator, for code that draws several numbers.
#[cfg(feature = "simulation")]
pub fn generator() -> impl RngCore {
    match crate::simulation::simulator() {
        Some(simulator) => simulator.generator(),
        None => Box::new(rand::rng()) as Box<dyn RngCore>,
    }
}

/// Any value of the type.
pub fn any<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    generator().random()
}

/// A value in `range`.
pub fn within<T: SampleUniform>(range: impl SampleRange<T>) -> T {
    generator().random_range(range)
}
