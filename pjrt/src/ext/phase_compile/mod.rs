//! The PhaseCompile extension: compiling one phase at a time.
//!
//! The C API runs any phase on any bytes, and libtpu segfaults on the wrong ones. So users choose only
//! when to take the next step, and each phase gets the partial programs that name it as a consumer.

mod compiler;

use std::fmt;

use prost::Message;

use crate::envelope::Envelope;
use crate::executable::isolated::{Isolated, cannot_isolate};
use crate::executable::outline::Declared;
use crate::executable::saved::{self, Target};
use crate::ffi::registry::Registry;
use crate::process::gate;
use crate::program::Format;
use crate::raw::stack::on_own_stack;
use crate::{CompileOptions, Error, ErrorKind, Program, Result, Topology};
use compiler::Compiler;

/// Goes before the envelope of a saved executable, so that neither is taken for the other.
const PARTLY_COMPILED: Envelope =
    Envelope { magic: b"\x89PJRTPHS", noun: "compilation", writer: "PhasedCompilation::serialize" };
/// The name of the partial program that is a serialised executable.
const EXECUTABLE: &str = "pjrt_executable";
/// A phase of libtpu's that runs once for each input of this format, with the others after it.
const ONE_AT_A_TIME: (&str, &str) = ("phase2b_deduped_lowering", "dedup_hlo");

/// A compilation that advances one phase at a time, and can be saved in between. Use it to see
/// which phase is slow or fails, or to keep the work of the early ones.
///
#[doc = libtpu_example!()]
/// # let program = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";
/// let topology = pjrt::Plugin::load("tpu")?.topology("v5e:2x2")?;
/// let mut compilation = topology.compile_in_phases(program, &pjrt::CompileOptions::new())?;
/// while let Some(phase) = compilation.next_phase() {
///     println!("{phase}");
///     for made in compilation.advance()? {
///         println!("  {}: {} bytes", made.name(), made.code().len());
///     }
/// }
/// let saved_executable: Vec<u8> = compilation.finish()?;
/// # Ok::<(), pjrt::Error>(())
/// ```
pub struct PhasedCompilation {
    compiler: Compiler,
    phases: Vec<String>,
    state: State,
    declared: Declared,
    /// The programs of `state`, decoded.
    programs: Vec<PartialProgram>,
}

/// All that is needed to go on, in the form in which it is saved.
#[derive(Message)]
struct State {
    #[prost(bytes, tag = "1")]
    options: Vec<u8>,
    #[prost(bool, tag = "2")]
    portable: bool,
    /// How many of the phases have been run or passed over.
    #[prost(uint32, tag = "3")]
    passed: u32,
    /// The programs as the plugin serialised them, with any fields that we do not know.
    #[prost(bytes, repeated, tag = "4")]
    programs: Vec<Vec<u8>>,
}

/// `PjRtPartialProgramProto`
#[derive(Clone, Message)]
struct Fields {
    #[prost(bytes, tag = "1")]
    code: Vec<u8>,
    #[prost(string, tag = "2")]
    format: String,
    #[prost(string, tag = "3")]
    producer: String,
    #[prost(string, repeated, tag = "4")]
    consumers: Vec<String>,
    #[prost(string, tag = "6")]
    name: String,
}

/// One of the outputs of a phase of a [`PhasedCompilation`].
#[derive(Clone)]
pub struct PartialProgram(Fields);

impl PartialProgram {
    /// Returns the plugin's name for the partial program, such as `opt_hlo`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Returns the plugin's name for the partial program's format, which may be empty.
    pub fn format(&self) -> &str {
        &self.0.format
    }

    /// Returns the phase that made the partial program.
    pub fn producer(&self) -> &str {
        &self.0.producer
    }

    /// Returns the partial program's contents, in a form of the plugin's own.
    pub fn code(&self) -> &[u8] {
        &self.0.code
    }

    fn is_for(&self, phase: &str) -> bool {
        self.0.consumers.iter().any(|consumer| consumer == phase)
    }
}

impl Topology {
    /// Starts to compile StableHLO in phases, and runs none yet. libtpu 0.0.55 can, for one slice;
    /// the CPU plugin cannot.
    pub fn compile_in_phases<'a>(
        &self,
        program: impl Into<Program<'a>>,
        options: &CompileOptions,
    ) -> Result<PhasedCompilation> {
        PhasedCompilation::start(self, &program.into(), options)
    }

    /// Resumes a compilation that [`PhasedCompilation::serialize`] saved.
    ///
    /// Bytes that are damaged, or are for another plugin build or topology, are refused before the plugin
    /// sees them.
    ///
    /// # Safety
    ///
    /// The compiler trusts its own partial programs. The checksum catches accidents, not forgery, so
    /// the bytes must come from somewhere that you trust.
    pub unsafe fn resume_compilation(&self, saved: &[u8]) -> Result<PhasedCompilation> {
        let foreign = || {
            Error::invalid("this is not a saved compilation")
                .advise("Give what PhasedCompilation::serialize gave.")
        };
        refuse_isolation(&CompileOptions::new())?;
        let opened = saved::open(&PARTLY_COMPILED, saved)?;
        opened.check(&Target::of_topology(self), None)?;
        let state = State::decode(opened.payload).map_err(|_| foreign())?;
        let compiler = Compiler::new(self)?;
        let phases = compiler.phases()?;
        PhasedCompilation::new(compiler, phases, state, opened.outline().declared)
    }
}

impl PhasedCompilation {
    fn start(topology: &Topology, program: &Program<'_>, options: &CompileOptions) -> Result<Self> {
        let compiler = Compiler::new(topology)?;
        refuse_isolation(options)?;
        let program = topology.plugin().prepare(topology.quirks(), program, options)?;
        if program.format == Format::Hlo {
            return Err(Error::new(ErrorKind::Unsupported, "an HLO proto cannot be compiled in phases")
                .advise("Export the program as StableHLO."));
        }
        let (options, phases) = (topology.resolve(&program, options)?, compiler.phases()?);
        let source = Fields {
            code: program.code().to_vec(),
            format: program.format_name().into(),
            consumers: phases.iter().take(1).cloned().collect(),
            ..Fields::default()
        };
        let programs = vec![source.encode_to_vec()];
        Self::new(
            compiler,
            phases,
            State { options: options.bytes, portable: options.portable, passed: 0, programs },
            Declared::of(&program),
        )
    }

    fn new(compiler: Compiler, phases: Vec<String>, state: State, declared: Declared) -> Result<Self> {
        Ok(Self { programs: decode(&compiler, &state.programs)?, compiler, phases, state, declared })
    }

    /// Returns the names of all the plugin's phases, in order.
    ///
    /// Those after the one that makes the executable never run.
    pub fn phases(&self) -> &[String] {
        &self.phases
    }

    /// Returns the phase that [`advance`](Self::advance) would run, or `None` if the compilation has
    /// finished.
    pub fn next_phase(&self) -> Option<&str> {
        self.next().map(|index| self.phases[index].as_str())
    }

    fn next(&self) -> Option<usize> {
        let has_inputs =
            |index: &usize| self.programs.iter().any(|program| program.is_for(&self.phases[*index]));
        (self.state.passed as usize..self.phases.len())
            .find(has_inputs)
            .filter(|_| self.executable().is_none())
    }

    fn executable(&self) -> Option<&PartialProgram> {
        self.programs.iter().find(|program| program.name() == EXECUTABLE)
    }

    /// Runs the next phase, if there is one, and returns its outputs. A failure changes nothing.
    pub fn advance(&mut self) -> Result<&[PartialProgram]> {
        drop(gate::enter()?);
        let Some(index) = self.next() else { return Ok(&[]) };
        let phase = self.phases[index].as_str();
        let _span = tracing::info_span!("pjrt.compile_phase", phase).entered();
        let mut made = Vec::new();
        for inputs in self.calls_of(phase) {
            let handlers = Registry::hold(self.compiler.topology.plugin().api())?;
            // SAFETY: the inputs are the source or this compiler's own, they name this phase as their
            // consumer, and the options were checked for this topology.
            let run = || unsafe { self.compiler.run(phase, &inputs, &self.state.options) };
            let outputs = on_own_stack(self.declared.depth, run);
            drop(handlers);
            made.extend(outputs.map_err(|error| error.context(format_args!("in the phase {phase}")))?);
        }
        let before = self.programs.len();
        self.programs.extend(decode(&self.compiler, &made)?);
        self.state.programs.extend(made);
        self.state.passed = index as u32 + 1;
        Ok(&self.programs[before..])
    }

    /// The inputs of each call that a phase needs.
    fn calls_of(&self, phase: &str) -> Vec<Vec<&[u8]>> {
        let inputs =
            self.programs.iter().zip(&self.state.programs).filter(|(program, _)| program.is_for(phase));
        let (alone, shared): (Vec<_>, Vec<_>) =
            inputs.partition(|(program, _)| (phase, program.format()) == ONE_AT_A_TIME);
        let shared = shared.into_iter().map(|(_, bytes)| bytes.as_slice());
        if phase != ONE_AT_A_TIME.0 {
            return vec![shared.collect()];
        }
        alone
            .into_iter()
            .map(|(_, bytes)| [bytes.as_slice()].into_iter().chain(shared.clone()).collect())
            .collect()
    }

    /// Serialises the compilation's progress, for [`Topology::resume_compilation`].
    pub fn serialize(&self) -> Result<Vec<u8>> {
        self.compiler.topology.seal(&PARTLY_COMPILED, false, &self.declared, &self.state.encode_to_vec())
    }

    /// Runs the phases that remain, and returns a saved executable, which
    /// [`Client::load_executable`](crate::Client::load_executable) takes.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        while self.next().is_some() {
            self.advance()?;
        }
        let executable = self.executable().ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format!("the plugin's phases made no {EXECUTABLE}"))
                .advise("Use Topology::compile, or take what advance gives.")
        })?;
        self.compiler.topology.seal(
            &crate::envelope::EXECUTABLE,
            self.state.portable,
            &self.declared,
            executable.code(),
        )
    }
}

fn refuse_isolation(options: &CompileOptions) -> Result<()> {
    Isolated::requested(options, None)?
        .map_or(Ok(()), |_| Err(cannot_isolate("its phases run in this process")))
}

fn decode(compiler: &Compiler, programs: &[Vec<u8>]) -> Result<Vec<PartialProgram>> {
    let api = compiler.topology.plugin().api();
    let decoded = programs.iter().map(|bytes| Fields::decode(&bytes[..]).map(PartialProgram));
    decoded
        .collect::<Result<_, _>>()
        .map_err(|_| api.misbehaved("PJRT_PhaseCompile_Run_Phase", "something that is not a partial program"))
}

impl fmt::Debug for PhasedCompilation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PhasedCompilation").field("next_phase", &self.next_phase()).finish_non_exhaustive()
    }
}

impl fmt::Debug for PartialProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PartialProgram({:?}, {} bytes)", self.name(), self.code().len())
    }
}
