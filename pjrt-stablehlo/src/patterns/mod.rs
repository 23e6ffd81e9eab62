//! Valid ways to write a program that some compiler gets wrong, and other ways to write the same.

mod elements;
mod extrema;
mod flow;
mod folding;
mod handlers;
mod slices;
mod windows;
mod zeros;

pub use handlers::LAYOUTS_ATTRIBUTE;

use crate::edit::{Change, Dialect, Literal, Source, Value};
use crate::ir::{Attribute, Definition, Kind, Module, Operation, OperationId};
use crate::structure::Structure;
use crate::{Edits, Tensor, dense, types};

/// Returns `Some` if the operation has the pattern, and puts into the change what removes it.
type Rule = fn(&Site<'_>, &mut Change) -> Option<()>;

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $rule:path,)*) => {
        /// Something in a valid program that [`Program::rewrite`](crate::Program::rewrite) can look for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Pattern {
            $($(#[$doc])* $name,)*
        }

        /// In the order in which they are applied to one operation.
        const RULES: &[(Pattern, Rule)] = &[$((Pattern::$name, $rule)),*];
    };
}

patterns! {
    /// A sort that is not stable. It becomes stable.
    UnstableSort = unstable_sort,
    /// A call of a handler that gives no layouts. It gets row-major ones. Other layouts are listed for the handler in
    /// [`LAYOUTS_ATTRIBUTE`].
    HandlerCall = handlers::call,
    /// An element narrower than a byte. This is only found.
    NarrowElement = elements::narrow,
    /// A `select_and_scatter` with padding. This is only found.
    PaddedSelectAndScatter = windows::padded_select_and_scatter,
    /// An `add` or a `clamp` of booleans. It becomes `or` and `and`.
    BooleanArithmetic = elements::boolean_arithmetic,
    /// A `clamp`, in a program that has a `maximum`. It becomes a `maximum` and a `minimum`.
    ClampBeforeMaximum = elements::clamp_before_maximum,
    /// A `popcnt` of signed integers narrower than a byte. It is done on bytes.
    NarrowPopulationCount = elements::narrow_population_count,
    /// A product of `bf16` or of elements narrower than a byte, with a wider result. The operands are converted first.
    WideningProduct = elements::widening_product,
    /// A `pad` or a `reduce_window` with negative padding. It becomes a `pad` and a `slice`.
    NegativePadding = windows::negative_padding,
    /// A convolution with negative padding. Its input is padded and sliced first.
    CroppingConvolution = windows::cropping_convolution,
    /// A convolution that reverses its window. Its kernel is reversed first.
    ReversingConvolution = windows::reversing_convolution,
    /// A convolution with a window of one element, whose output has another order than its input. The input is transposed first.
    ReorderingConvolution = windows::reordering_convolution,
    /// A dynamic slice or update, in a program that applies one to the result of a `dynamic_slice`. Its indices are clamped first.
    /// Where one of the two is a gather or a scatter at one place, the array passes through a function that is not inlined.
    NestedDynamicSlice = slices::nested,
    /// An update or a scatter whose new elements may be computed from the array that they go into. They pass through a
    /// function that is not inlined.
    OverlappingUpdate = slices::overlapping_update,
    /// An `all_reduce` or a `reduce_scatter` of floats by `maximum` or `minimum`. It is done on integers that have the same order.
    /// In a program that [is partitioned](Edits::is_partitioned), so is such a `reduce`, and such a `scatter` combines twice.
    CollectiveExtremum = extrema::collective,
    /// A large `reduce` or `reduce_window` of floats by `maximum` or `minimum`. It is done on such integers too, or for a
    /// small window on slices.
    LargeExtremum = extrema::reduction,
    /// A `reduce_window` that sums a broadcast float, as average pooling does to count. It is done once for all the
    /// dimensions that the window leaves alone.
    UniformWindow = windows::uniform_sum,
    /// A sum of floats with a constant zero, or a constant that counts up from a negative zero. The sign is computed.
    SignedZero = zeros::signed_zero,
    /// An operation whose operands may all be constants, and whose result depends on a sign, on NaN or on a divisor
    /// of zero. An operand passes through a `reverse` of no dimensions.
    FoldableOperation = folding::foldable,
}

/// One operation that is being looked at.
struct Site<'s> {
    structure: &'s Structure<'s>,
    module: &'s Module<'s>,
    id: OperationId,
    operation: &'s Operation<'s>,
    flow: &'s flow::Flow<'s>,
    edits: &'s Edits,
}

impl Site<'_> {
    fn is(&self, name: &str) -> bool {
        self.operation.is(name)
    }

    fn integers(&self, key: &str) -> Option<Vec<i64>> {
        dense::integers(self.module, self.module.get(self.operation, key)?)
    }

    /// Returns a list that must have this length, and whose absence stands for `default` throughout.
    fn integers_or(&self, keys: &[&str], length: usize, default: i64) -> Option<Vec<i64>> {
        match keys.iter().find(|key| self.module.get(self.operation, key).is_some()) {
            Some(key) => self.integers(key).filter(|list| list.len() == length),
            None => Some(vec![default; length]),
        }
    }

    /// Returns the one of these that is all that an operation's region, or in HLO its callee, does.
    fn combiner(&self, names: &[&'static str]) -> Option<&'static str> {
        let module = self.module;
        let named = |is: &dyn Fn(&str) -> bool| names.iter().copied().find(|name| is(name));
        if let Some(applied) = module.string(self.operation, "applies") {
            return named(&|name| applied.strip_prefix(b"stablehlo.") == Some(name.as_bytes()));
        }
        let owner = self.structure.callee_of(self.id).unwrap_or(self.id);
        let inside = (owner + 1..)
            .zip(&module.operations[owner + 1..])
            .take_while(|(_, each)| each.parent == Some(owner));
        let [(id, combine), (_, end)] =
            inside.filter(|(_, each)| !each.is("parameter")).take(3).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (&[left, right], &[returned]) = (&combine.operands[..], &end.operands[..]) else { return None };
        let is_plain = left != right && is_argument(module, left, owner) && is_argument(module, right, owner);
        when(is_plain && module.source(returned) == Some(id))?;
        named(&|name| combine.is(name))
    }
}

fn is_argument(module: &Module<'_>, value: usize, owner: OperationId) -> bool {
    module.values[value] == Definition::Argument(owner)
        || module.source(value).is_some_and(|id| module.operations[id].is("parameter"))
}

fn has_static_operands(module: &Module<'_>, operation: &Operation<'_>) -> bool {
    let mut all = (0..operation.operands.len()).filter_map(|index| operation.operand_type(index));
    !all.any(|id| types::is_dynamic(module, id))
}

/// Returns `Some` if the condition holds.
fn when(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn unstable_sort(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let is_stable =
        || site.module.get(site.operation, "is_stable").and_then(Attribute::as_bool) == Some(true);
    when(site.operation.kind == Kind::Sort && !is_stable())
        .map(|()| change.set("is_stable", Literal::Bool(true)))
}

/// Where a pattern was found, and whether it is gone from there.
pub(crate) type Occurrence = (Pattern, OperationId, bool);

/// Returns the changes that remove the patterns, in the order of their operations, and each place that has one.
pub(crate) fn search(
    structure: &Structure<'_>,
    is_text: bool,
    edits: &Edits,
) -> (Vec<Change>, Vec<Occurrence>) {
    let (module, mut changes, mut found) = (&structure.module, Vec::<Change>::new(), Vec::new());
    let rules: Vec<_> = RULES.iter().filter(|(pattern, _)| edits.patterns.contains(pattern)).collect();
    let flow = flow::Flow::new(structure);
    // MLIR folds, and so crashes on, operations that nothing needs too.
    for (id, operation) in module.operations.iter().enumerate().filter(|_| !rules.is_empty()) {
        let is_gone = |change: &Change| change.is_replaced && operation.parent == Some(change.operation);
        if changes.last().is_some_and(is_gone) {
            continue;
        }
        // MHLO spells attributes in other ways, and its bytecode lacks StableHLO's dialect.
        let can_be_made = |change: &Change| {
            change.steps.is_empty()
                || (operation.dialect != b"mhlo" || is_text && change.attributes.is_empty())
                    && has_static_operands(module, operation)
                    && !operation.result_types.iter().any(|id| types::is_dynamic(module, *id))
        };
        let (site, mut change) =
            (Site { structure, module, id, operation, flow: &flow, edits }, unchanged(module, id));
        for (pattern, rule) in &rules {
            let before = (change.steps.len(), change.attributes.len());
            if !change.is_replaced && rule(&site, &mut change).is_some() {
                let is_changed = before != (change.steps.len(), change.attributes.len());
                let is_removed = is_changed && can_be_made(&change);
                found.extend((is_removed || structure.is_needed[id]).then_some((*pattern, id, is_removed)));
            }
        }
        if !change.is_empty() && can_be_made(&change) {
            changes.push(change);
        }
    }
    (changes, found)
}

fn unchanged(module: &Module<'_>, id: OperationId) -> Change {
    let operation = &module.operations[id];
    // A dynamic dimension gets some size, so that the pattern is found. No step is made with it.
    let fixed = |id| types::tensor_with(module, id, Some(1));
    let operands = (0..operation.operands.len()).map(|index| {
        Some(Value { source: Source::Operand(index), tensor: fixed(operation.operand_type(index)?)? })
    });
    let results = operation.result_types.iter().copied().map(fixed).collect::<Option<Vec<Tensor>>>();
    let (operands, results) = operands.collect::<Option<_>>().zip(results).unwrap_or_default();
    Change {
        operation: id,
        dialect: if operation.dialect == b"vhlo" { Dialect::Vhlo } else { Dialect::Stablehlo },
        steps: Vec::new(),
        is_replaced: false,
        operands,
        results,
        attributes: Vec::new(),
    }
}
