//! One thread's random calls, and the check of each result against a model.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::Sender;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use pjrt::array::{Array, Placement};
use pjrt::{Arg, Buffer, BufferPromise, Client, Code, Device, ElementType, ErrorKind, Layout, Outputs};

use super::programs::{HEAVY, MODULUS, ON_PURPOSE, Program, fails_gate};

/// The most runs that are started before any is waited for.
const DEEPEST_QUEUE: usize = 1000;
const VALUES_PER_DEVICE: usize = 4;

/// A promise, and the buffer to fulfil it with, or `None` to fail it.
pub type Pledge = (BufferPromise, Option<Buffer>);

struct Value {
    buffer: Buffer,
    /// `None` if it must fail.
    expected: Option<u32>,
    origin: &'static str,
}

pub struct Mix<'a> {
    random: Rng,
    programs: &'a [Program],
    devices: Vec<Device>,
    /// For each device, the buffers that later calls choose from.
    values: Vec<Vec<Value>>,
    /// Another thread ends the promises, since this one may be waiting for them. `None` if there can be none.
    pledges: Option<Sender<Pledge>>,
    runs: &'a AtomicU64,
}

pub fn end(pledge: Pledge) -> pjrt::Result<()> {
    match pledge {
        (promise, Some(buffer)) => promise.fulfill(buffer),
        (promise, None) => promise.fail(Code::ABORTED, ON_PURPOSE),
    }
}

impl<'a> Mix<'a> {
    pub fn new(
        random: Rng,
        client: &Client,
        programs: &'a [Program],
        pledges: Option<Sender<Pledge>>,
        runs: &'a AtomicU64,
    ) -> Self {
        let devices = client.addressable_devices();
        Self {
            random,
            programs,
            values: devices.iter().map(|_| Vec::new()).collect(),
            devices,
            pledges,
            runs,
        }
    }

    /// Queues some runs, and then checks every value that is left.
    pub fn round(&mut self) -> Result<()> {
        let depth = if self.random.u8(..20) == 0 { DEEPEST_QUEUE } else { 40 };
        // Half of the rounds repeat one program on one device, as a loop does, and so fill its queue.
        let mut repeated = self.random.bool().then(|| self.choose());
        for _ in 0..self.random.usize(1..=depth) {
            let (program, device) = repeated.unwrap_or_else(|| self.choose());
            match self.random.u8(..if repeated.is_some() { 200 } else { 20 }) {
                0 => self.promise(device)?,
                1 => self.copy(device)?,
                2 => self.values[device].pop().iter().try_for_each(Value::check)?,
                3 => repeated = repeated.map(|(_, device)| (self.choose().0, device)),
                5 => self.reorder(device).context("in a copy with another layout")?,
                4 => self.hand_on(device).context("in handing on a buffer that is being read")?,
                _ => self.run(program, device).with_context(|| format!("in a run of `{}`", program.name))?,
            }
        }
        self.values.iter().flatten().try_for_each(Value::check)
    }

    fn choose(&mut self) -> (&'a Program, usize) {
        (&self.programs[self.random.usize(..self.programs.len())], self.random.usize(..self.devices.len()))
    }

    fn upload(&mut self, device: usize) -> Result<Value> {
        let (number, device) = (self.random.u32(..MODULUS), &self.devices[device]);
        let buffer = device.client().upload([4]).to(device).copy(&[number as f32; 4])?;
        Ok(Value { buffer, expected: Some(number), origin: "an upload" })
    }

    /// Takes a value from a device: mostly the newest, so that runs form chains. Most failures are passed over,
    /// or they would soon be all that there is.
    fn take(&mut self, device: usize) -> Result<Value> {
        let values = &mut self.values[device];
        if !values.is_empty() {
            let index = if self.random.bool() { values.len() - 1 } else { self.random.usize(..values.len()) };
            let value = values.remove(index);
            if value.expected.is_some() || self.random.u8(..3) == 0 {
                return Ok(value);
            }
        }
        self.upload(device)
    }

    fn keep(&mut self, device: usize, value: Value) {
        if self.values[device].len() == VALUES_PER_DEVICE {
            self.values[device].remove(0);
        }
        self.values[device].push(value);
    }

    fn promise(&mut self, device: usize) -> Result<()> {
        let contents = self.upload(device)?;
        self.pledge(device, contents)
    }

    /// Keeps a buffer that another thread will give these contents, or fail.
    fn pledge(&mut self, device: usize, contents: Value) -> Result<()> {
        let Some(pledges) = self.pledges.clone() else { return Ok(()) };
        let place = contents.buffer.device();
        let (buffer, promise) = place.client().upload([4]).to(place).promise(ElementType::F32)?;
        let expected = contents.expected.filter(|_| self.random.u8(..8) > 0);
        pledges
            .send((promise, expected.map(|_| contents.buffer)))
            .ok()
            .context("a thread has ended early")?;
        self.keep(device, Value { buffer, expected, origin: "a promise" });
        Ok(())
    }

    /// Starts a run that reads a value, and at once passes that value's memory on to a buffer that may be donated.
    fn hand_on(&mut self, device: usize) -> Result<()> {
        let (source, other) = (self.take(device)?, self.random.usize(..self.devices.len()));
        let reader =
            self.programs.iter().find(|program| program.name == HEAVY).context("a program is missing")?;
        let expected = predict(reader, std::slice::from_ref(&source), None)[0];
        let [buffer] = match reader.executable.run([&source.buffer]) {
            Ok(outputs) => outputs.into_array()?,
            Err(error) => return expect_failure(expected.is_none(), error),
        };
        self.keep(device, Value { buffer, expected, origin: "a run whose argument was handed on" });
        self.runs.fetch_add(1, Relaxed);

        let (heir, expected, origin) = match self.random.u8(..4) {
            0 => return self.pledge(device, source),
            1 => (source.buffer.bitcast(ElementType::F32, [4]), source.expected, "a bitcast"),
            _ if self.pledges.is_none() => return Ok(()),
            _ => {
                let earlier = self.take(other)?;
                let (event, expected) = (earlier.buffer.ready()?, earlier.expected.and(source.expected));
                self.keep(other, earlier);
                (source.buffer.after(event), expected, "after")
            }
        };
        match heir {
            Ok(buffer) => self.keep(device, Value { buffer, expected, origin }),
            Err(error) => expect_failure(expected.is_none(), error)?,
        }
        Ok(())
    }

    /// Passes a value through a column-major buffer, and sometimes waits for all of the device's work.
    fn reorder(&mut self, device: usize) -> Result<()> {
        let (source, mut spread) = (self.take(device)?, [0.0_f32; 8]);
        if let Err(error) = source.buffer.read_strided_into(&mut spread, 7, [-2]) {
            return expect_failure(source.expected.is_none(), error);
        }
        let (place, by_columns) = (&self.devices[device], Layout::column_major(2));
        let upload = place.client().upload([2, 2]).to(place).offset(1).strides([2, 4]);
        let square = match upload.clone().layout(&by_columns).copy(&spread) {
            Err(error) if error.kind() == ErrorKind::Unsupported => upload.copy(&spread)?,
            other => other?,
        };
        let buffer =
            place.client().upload([4]).to(place).take(square.to_vec_with_layout::<f32>(&by_columns)?)?;
        if self.random.u8(..8) == 0 {
            place.synchronize()?;
        }
        self.keep(device, Value { buffer, expected: source.expected, origin: "a change of layout" });
        Ok(())
    }

    fn copy(&mut self, device: usize) -> Result<()> {
        let (source, target) = (self.take(device)?, self.random.usize(..self.devices.len()));
        match source.buffer.copy_to(&self.devices[target]) {
            Ok(buffer) => self.keep(target, Value { buffer, expected: source.expected, origin: "a copy" }),
            Err(error) => expect_failure(source.expected.is_none(), error)?,
        }
        self.keep(device, source);
        Ok(())
    }

    /// `device` is where a portable program runs.
    fn run(&mut self, program: &Program, device: usize) -> Result<()> {
        let executable = &program.executable;
        let places: Vec<usize> = match executable.replicas() * executable.partitions() {
            1 => vec![device],
            _ => executable
                .devices()
                .iter()
                .filter_map(|own| self.devices.iter().position(|any| any == own))
                .collect(),
        };
        let firsts = places.iter().map(|place| self.take(*place)).collect::<Result<Vec<_>>>()?;
        let second = (executable.parameters().len() == 2).then(|| self.take(device)).transpose()?;
        let expected = predict(program, &firsts, second.as_ref());

        if second.is_none() && self.random.u8(..8) == 0 {
            return self.run_arrays(program, &places, firsts, &expected);
        }
        let (donated, borrowed) =
            if self.random.bool() { (firsts, Vec::new()) } else { (Vec::new(), firsts) };
        let firsts = donated.into_iter().map(|value| Arg::Donate(value.buffer));
        let firsts = firsts.chain(borrowed.iter().map(|value| Arg::Borrow(&value.buffer)));
        let rest = || second.iter().map(|value| Arg::Borrow(&value.buffer));
        let started = executable.run_all(firsts.map(|first| [first].into_iter().chain(rest())));
        self.runs.fetch_add(1, Relaxed);

        places.iter().zip(borrowed).for_each(|(place, value)| self.keep(*place, value));
        second.into_iter().for_each(|value| self.keep(device, value));
        let all: Vec<Outputs> = match started {
            Ok(all) => all,
            Err(error) => return expect_failure(expected.contains(&None), error),
        };
        let fate = self.random.u8(..40);
        for ((outputs, place), expected) in all.into_iter().zip(places).zip(expected) {
            match fate {
                0..4 => drop(outputs),
                4 => match outputs.wait() {
                    Ok(()) => ensure!(expected.is_some(), "it ended well, and should have failed"),
                    Err(error) => expect_failure(expected.is_none(), error)?,
                },
                _ => {
                    let [buffer] = outputs.into_array()?;
                    self.keep(place, Value { buffer, expected, origin: program.name });
                }
            }
        }
        Ok(())
    }

    /// Runs a program of one parameter on a whole array, directly or as a task that may be dropped.
    fn run_arrays(
        &mut self,
        program: &Program,
        places: &[usize],
        firsts: Vec<Value>,
        expected: &[Option<u32>],
    ) -> Result<()> {
        let executable = &program.executable;
        let placement = match places {
            [only] => Placement::from(&self.devices[*only]),
            _ => executable.parameter_placement(0)?.clone(),
        };
        let whole = executable.whole_shape(&executable.parameters()[0])?;
        let array =
            Array::from_buffers(&placement, whole.dims(), firsts.into_iter().map(|value| value.buffer))?;
        let _borrower = self.random.bool().then(|| array.clone());
        self.runs.fetch_add(1, Relaxed);
        let started = match self.random.u8(..8) {
            0 => {
                drop(executable.run_arrays_async([array]));
                return Ok(());
            }
            1 => executable.run_arrays_async([array]).wait(),
            2 => executable.run_arrays([array]).and_then(|outputs| outputs.into_future().wait()),
            _ => executable.run_arrays([array]),
        };
        let [result] = match started {
            Ok(outputs) => outputs.into_array()?,
            Err(error) => return expect_failure(expected.contains(&None), error),
        };
        for buffer in result.into_shards()? {
            let at = places.iter().position(|place| self.devices[*place] == *buffer.device());
            let at = at.context("a result is on another device")?;
            self.keep(places[at], Value { buffer, expected: expected[at], origin: program.name });
        }
        Ok(())
    }
}

/// Returns each device's result.
fn predict(program: &Program, firsts: &[Value], second: Option<&Value>) -> Vec<Option<u32>> {
    let second = second.map_or(Some(0), |value| value.expected);
    let passes =
        |value: &Value| value.expected.is_some_and(|number| !(program.is_gated && fails_gate(number)));
    let numbers: Vec<u32> = firsts.iter().map(|value| value.expected.unwrap_or(0)).collect();
    let result = |(at, own): (usize, &Value)| {
        let succeeds = if program.is_collective { firsts.iter().all(passes) } else { passes(own) };
        second.filter(|_| succeeds).map(|second| (program.model)(at, second, &numbers) % MODULUS)
    };
    firsts.iter().enumerate().map(result).collect()
}

fn expect_failure(is_expected: bool, error: pjrt::Error) -> Result<()> {
    ensure!(is_expected && error.full_message().contains(ON_PURPOSE), error);
    Ok(())
}

impl Value {
    fn check(&self) -> Result<()> {
        let origin = self.origin;
        match (self.buffer.to_vec::<f32>(), self.expected) {
            (Ok(found), Some(number)) if found == [number as f32; 4] => Ok(()),
            (Ok(found), Some(number)) => {
                bail!("a wrong result: `{origin}` gave {found:?} instead of {number} four times")
            }
            (Ok(found), None) => bail!("a wrong result: `{origin}` gave {found:?}, and should have failed"),
            (Err(error), expected) => expect_failure(expected.is_none(), error)
                .with_context(|| format!("in a result of `{origin}`")),
        }
    }
}
