//! Where an operation runs. The host is never one of the executor's devices.

use std::num::NonZeroU16;
use std::ops::{Index, IndexMut};

/// A device with a driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceId(NonZeroU16);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Site {
    /// It is a *join*: it does no work, and finishes when what it follows has.
    #[default]
    Nowhere,
    Host,
    Device(DeviceId),
}

impl DeviceId {
    /// Its place in `Runtime::devices`, where the host is 0. Traces use the same number.
    pub fn number(self) -> u16 {
        self.0.get()
    }
}

impl Site {
    /// The site of the device with this place in `Runtime::devices`.
    #[inline]
    pub fn numbered(number: usize) -> Self {
        NonZeroU16::new(number as u16).map_or(Self::Host, |number| Self::Device(DeviceId(number)))
    }

    #[inline]
    pub fn device(self) -> Option<DeviceId> {
        if let Self::Device(device) = self { Some(device) } else { None }
    }
}

/// One value for each device.
pub(super) struct PerDevice<T>(Vec<T>);

impl<T> PerDevice<T> {
    #[inline]
    pub fn ids(&self) -> impl Iterator<Item = DeviceId> + use<T> {
        (0..self.0.len() as u16).map(|index| DeviceId(NonZeroU16::MIN.saturating_add(index)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut()
    }
}

impl<T> FromIterator<T> for PerDevice<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<T> Index<DeviceId> for PerDevice<T> {
    type Output = T;
    #[inline]
    fn index(&self, device: DeviceId) -> &T {
        &self.0[usize::from(device.number() - 1)]
    }
}

impl<T> IndexMut<DeviceId> for PerDevice<T> {
    #[inline]
    fn index_mut(&mut self, device: DeviceId) -> &mut T {
        &mut self.0[usize::from(device.number() - 1)]
    }
}
