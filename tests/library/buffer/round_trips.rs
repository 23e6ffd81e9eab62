//! Seeded round trips over type, shape, stride and layout, on the fast paths and the general ones.

use fastrand::Rng;
use pjrt::{Client, ElementType, Result};

use super::{both_paths, known_types, only, relayout};
use crate::support::{in_child, nth_device};

#[derive(Debug)]
struct Case {
    element: ElementType,
    dims: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
    /// In elements, and sometimes too few.
    length: usize,
    route: u8,
    layout: Option<Vec<usize>>,
    donate: bool,
    device: Option<usize>,
}

impl Case {
    fn new(random: &mut Rng) -> Self {
        let sizes = [0, 1, 2, 2, 3, 3, 5, 5, 33];
        let dims: Vec<usize> = (0..random.usize(..4)).map(|_| random.choice(sizes).unwrap()).collect();
        let dense = random.bool();
        let stride = |axis: usize| match dense {
            true => dims[axis + 1..].iter().product::<usize>() as isize,
            false => random.isize(-4..8),
        };
        let strides: Vec<isize> = (0..dims.len()).map(stride).collect();
        let reaches =
            || dims.iter().zip(&strides).map(|(dim, stride)| dim.saturating_sub(1) as isize * stride);
        let offset = -reaches().filter(|reach| *reach < 0).sum::<isize>() as usize + random.usize(..2);
        let end = offset + reaches().filter(|reach| *reach > 0).sum::<isize>() as usize;
        let mut order = Vec::from_iter(0..dims.len());
        random.shuffle(&mut order);
        let element = random.choice(known_types().collect::<Vec<_>>()).unwrap();
        Self {
            element,
            length: end + usize::from(random.u8(..10) > 0),
            route: random.u8(..3),
            // The CPU compiler aborts on a program that reorders sub-byte elements.
            layout: (dims.len() > 1 && element.bits() >= 8 && random.u8(..3) == 0).then_some(order),
            donate: random.bool(),
            device: random.bool().then(|| random.usize(..4)),
            dims,
            strides,
            offset,
        }
    }

    /// One element at a time. `None` if any lies outside the data.
    fn model(&self, data: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for mut index in 0..self.dims.iter().product() {
            let mut position = self.offset as isize;
            for (dim, stride) in self.dims.iter().zip(&self.strides).rev() {
                position += (index % dim) as isize * stride;
                index /= dim;
            }
            bytes.extend(data.chunks(self.element.bytes()).nth(position as usize)?);
        }
        Some(bytes)
    }

    fn round_trip(&self, client: &Client, data: &[u8]) -> Result<Vec<u8>> {
        let upload =
            client.upload(&self.dims).bytes_of(self.element).strides(&self.strides).offset(self.offset);
        let mut buffer = match self.route {
            0 => upload.copy(data),
            1 => upload.take(data.to_vec()),
            _ => upload.zero_copy(pjrt::HostArray::from_slice(data)?),
        }?;
        if let Some(order) = &self.layout {
            let program = relayout(client, self.element, &self.dims, order);
            buffer = only(if self.donate { program.run([buffer]) } else { program.run([&buffer]) });
        }
        if let Some(device) = self.device {
            buffer = buffer.copy_to(&nth_device(client, device))?;
        }
        buffer.to_bytes()
    }
}

#[test]
fn any_array_comes_back_as_it_went() {
    in_child(&[], || {
        let clients = both_paths();
        for seed in 0..400 {
            let random = &mut Rng::with_seed(seed);
            let case = Case::new(random);
            // Programs may rewrite the NaNs of narrow floats, and these bytes make none.
            let largest = match case.element {
                ElementType::Pred => 1,
                element if element.bits() < 8 => (1 << element.bits()) - 1,
                _ => 0x6f,
            };
            let data: Vec<u8> =
                (0..case.length * case.element.bytes()).map(|_| random.u8(..=largest)).collect();
            println!("seed {seed}: {case:?}");
            let [fast, general] = clients
                .each_ref()
                .map(|client| case.round_trip(client, &data).map_err(|error| error.to_string()));
            assert_eq!(fast, general);
            assert_eq!(fast.as_ref().ok(), case.model(&data).as_ref(), "{fast:?}");
        }
    });
}
