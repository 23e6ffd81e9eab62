//! Each kind of buffer, through each pair of the calls that take one.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use pjrt::dlpack::Tensor;
use pjrt::{
    Buffer, Client, Code, ElementType, ErrorKind, Executable, ExternalReference, HostArray, Result, Shape,
    Shared,
};

use super::unfilled_of;

/// An array of ones.
struct Ones<'a> {
    client: &'a Client,
    shape: Shape,
    lent: Arc<HostArray<u8>>,
    /// Inverts its argument, in place if that is donated. `None` where no program can run.
    invert: Option<Executable>,
}

/// A buffer, and what ends it if it is unfilled.
type Started = (Buffer, Option<Box<dyn FnOnce() + Send>>);
type Source = fn(&Ones<'_>) -> Result<Started>;
type Step = fn(&Ones<'_>, Buffer) -> Result<Buffer>;

const GOOD: &[(&str, Source)] = &[
    ("copied", |it| Ok((it.copy()?, None))),
    ("lent", |it| Ok((it.lend()?, None))),
    ("gathered", |it| {
        let upload = it.client.upload(it.shape.dims()).strides(vec![0; it.shape.dims().len()]);
        Ok((upload.bytes_of(it.shape.element_type()).copy(&[1_u8])?, None))
    }),
    ("being written", |it| {
        let (buffer, mut writer) = unfilled_of(it.client, it.shape.clone());
        let narrow = it.shape.element_type().bits() < 8;
        let bytes = vec![if narrow { 0x11_u8 } else { 1 }; writer.size_on_device()];
        let half = bytes.len() / 2;
        writer.take(0, bytes[..half].to_vec())?;
        Ok((buffer, Some(Box::new(move || writer.copy(half, &bytes[half..]).unwrap()))))
    }),
    ("promised", |it| {
        let ((buffer, promise), source) = (it.promise()?, it.copy()?);
        Ok((buffer, Some(Box::new(|| promise.fulfill(source).unwrap()))))
    }),
    ("fulfilled", |it| {
        let (buffer, promise) = it.promise()?;
        promise.fulfill(it.lend()?).map(|()| (buffer, None))
    }),
];

const LOST: &[(&str, Source)] = &[
    ("failed", |it| {
        Ok((
            it.client.upload(it.shape.dims()).failed(it.shape.element_type(), Code::CANCELLED, "lost")?,
            None,
        ))
    }),
    ("abandoned", |it| {
        let (buffer, writer) = unfilled_of(it.client, it.shape.clone());
        Ok((buffer, Some(Box::new(|| drop(writer)))))
    }),
    ("broken", |it| it.promise().map(|(buffer, promise)| (buffer, Some(Box::new(|| drop(promise)) as _)))),
];

const STEPS: &[(&str, Step)] = &[
    ("bitcast", |it, x| {
        let flat = x.bitcast(it.shape.element_type(), [it.shape.element_count()])?;
        flat.bitcast(it.shape.element_type(), it.shape.dims())
    }),
    ("after", |it, x| x.after(it.copy()?.ready()?)),
    ("after itself", |_, x| x.ready().and_then(|ready| x.after(ready))),
    ("fulfil", |it, x| it.promise().and_then(|(later, promise)| promise.fulfill(x).map(|()| later))),
    ("copy", |it, x| {
        let pinned = x.device().memories().into_iter().find(|memory| memory.kind() == "pinned_host");
        x.copy_to(&pinned.unwrap())?.copy_to(&it.client.default_device()?)
    }),
    ("donate", |it, x| {
        let Some(invert) = &it.invert else { return Ok(x) };
        let inverted = invert.run([x])?.into_vec().remove(0);
        Ok(invert.run([inverted])?.into_vec().remove(0))
    }),
    ("overwrite", |it, x| {
        let Some(invert) = &it.invert else { return Ok(x) };
        invert.run([x])?.wait()?;
        assert!(it.lent.first().is_none_or(|byte| *byte == 1), "lent memory was overwritten");
        it.copy()
    }),
    ("borrow", |it, x| it.invert.iter().try_for_each(|invert| invert.run([&x]).map(drop)).map(|()| x)),
    ("download", |it, x| {
        if it.shape.element_type() == ElementType::U8 {
            drop(x.download::<u8>()?);
        }
        x.download_raw::<u8>(0, it.shape.element_count().min(1)).map(|_| x)
    }),
    ("reference", |_, x| {
        let shared = Arc::new(x);
        drop((ExternalReference::new(shared.clone())?, shared.address()?));
        Ok(Arc::into_inner(shared).unwrap())
    }),
    ("DLPack", |it, x| Tensor::from_buffer(x)?.into_buffer(&it.client.default_device()?)),
];

impl Ones<'_> {
    fn copy(&self) -> Result<Buffer> {
        self.client.upload(self.shape.dims()).bytes_of(self.shape.element_type()).copy(&self.lent)
    }

    fn lend(&self) -> Result<Buffer> {
        let upload = self.client.upload(self.shape.dims()).bytes_of(self.shape.element_type());
        upload.zero_copy(Shared::new(&self.lent))
    }

    fn promise(&self) -> Result<(Buffer, pjrt::BufferPromise)> {
        self.client.upload(self.shape.dims()).promise(self.shape.element_type())
    }

    fn through(&self, source: Source, steps: [Step; 2]) -> Result<Vec<u8>> {
        let ((buffer, end), (done, steps_done)) = (source(self)?, mpsc::channel::<()>());
        std::thread::scope(|scope| {
            if let Some(end) = end {
                // A step that waits gets its data in a moment, and the others come first as a rule.
                // The outcome is the same in either order.
                scope.spawn(move || {
                    let _ = steps_done.recv_timeout(Duration::from_millis(2));
                    end();
                });
            }
            let last = steps.iter().try_fold(buffer, |buffer, step| step(self, buffer));
            drop(done);
            last?.to_bytes()
        })
    }
}

pub fn buffers_of_any_kind_survive_any_two_calls(client: &Client) {
    use ElementType::{Pred, U4, U8};
    let shapes: [(_, &[usize], _); 5] = [
        (U8, &[2, 3], "2x3xui8"),
        (U8, &[1 << 18], "262144xui8"),
        (U8, &[0, 2], "0x2xui8"),
        (Pred, &[0], "0xi1"),
        (U4, &[3], "3xui4"),
    ];
    // The stand-in driver starts no kernel, but a program that returns its argument needs none.
    let has_kernels = client.platform_name() == "cpu" || crate::support::gpu().is_some();
    let operation = if has_kernels { "not" } else { "convert" };
    let mut wrong = Vec::new();
    for (element, dims, name) in shapes {
        let text = format!(
            "func.func @main(%x: tensor<{name}> {{tf.aliasing_output = 0 : i32}}) -> tensor<{name}> {{
               %y = stablehlo.{operation} %x : tensor<{name}>
               return %y : tensor<{name}> }}"
        );
        let shape = Shape::new(element, dims).unwrap();
        let expected = vec![1; shape.byte_count()];
        // For an empty array, the compiler wants NVIDIA's assembler even so.
        let invert = (has_kernels || !expected.is_empty()).then(|| client.compile(&text).unwrap());
        let ones = Ones { client, shape, lent: Arc::new(HostArray::from_slice(&expected).unwrap()), invert };
        let sources = GOOD.iter().map(|it| (it, false)).chain(LOST.iter().map(|it| (it, true)));
        for ((kind, source), lost) in sources {
            for (first, second) in STEPS.iter().flat_map(|first| STEPS.iter().map(move |next| (first, next)))
            {
                match ones.through(*source, [first.1, second.1]) {
                    // An empty buffer is complete before its writer can be dropped.
                    Ok(bytes) if bytes == expected && (!lost || bytes.is_empty()) => {}
                    Err(error)
                        if lost
                            && ["lost", "was dropped"].iter().any(|why| error.to_string().contains(why)) => {}
                    Err(error) if element == U4 && error.kind() == ErrorKind::Unsupported => {}
                    // CUDA 0.10 and 0.11 refuse to copy a failed one, in their own words.
                    Err(error) if lost && error.to_string().contains("require 4 bits per element") => {}
                    other => {
                        let length = other.map(|bytes| bytes.len()).map_err(|error| error.to_string());
                        wrong.push(format!("{name}, {kind}, {}, {}: {length:?}", first.0, second.0));
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

macro_rules! names {
    ($then:path, $with:ident) => {
        $then!($with, mixed, buffers_of_any_kind_survive_any_two_calls);
    };
}
pub(crate) use names;
