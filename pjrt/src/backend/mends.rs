//! The table of what is done about each fault of a compiler. docs/mends.md has the cases, and `pjrt check` a probe for each.

use pjrt_stablehlo::Pattern;

use super::Quirks;

/// A setting of XLA's compiler.
#[derive(Clone, Copy)]
pub(crate) enum Setting {
    FlagOff(&'static str),
    PassOff(&'static str),
}

/// What is done where a pattern has been found and stays in the program.
#[derive(Clone, Copy)]
pub(crate) enum Otherwise {
    /// The program is then only slow, or gets a clean error.
    Nothing,
    Set(Setting),
    /// With the remedy.
    Refuse(&'static str),
}

pub(crate) struct Mend {
    /// Users type this name.
    pub name: &'static str,
    pub is_needed: fn(&Quirks) -> bool,
    /// What puts a program at risk. Without one, every program is.
    pub pattern: Option<Pattern>,
    pub otherwise: Otherwise,
}

pub(crate) const FAST_MIN_MAX: &str = "xla_cpu_enable_fast_min_max";
/// Turning off `algsimp` would mend several of these, and makes scatters crash.
const EDITABLE: Otherwise = Otherwise::Refuse(
    "Give the program as StableHLO or as an HLO proto, with no dynamic dimension in that operation.",
);

macro_rules! mends {
    ($($name:literal: $quirk:ident, $pattern:expr, $otherwise:expr;)*) => {
        pub(crate) const MENDS: &[Mend] = {
            use {Otherwise::*, Pattern::*, Setting::*};
            &[$(Mend { name: $name, is_needed: |quirks| quirks.$quirk, pattern: $pattern, otherwise: $otherwise }),*]
        };
    };
}

mends! {
    "constant-folding": misfolds_constants, None, Set(PassOff("constant_folding"));
    "constant-operands": misfolds_constants, Some(FoldableOperation), EDITABLE;
    "window-counts": misfolds_constants, Some(UniformWindow), Nothing;
    "nan-maximum": defaults_to_fast_min_max, None, Set(FlagOff(FAST_MIN_MAX));
    "large-maximum": is_slow_to_keep_nan, Some(LargeExtremum), Nothing;
    "nan-all-reduce": drops_nan_in_collectives, Some(CollectiveExtremum),
        Refuse("Reduce one array of static shape at a time, or use all_gather and then reduce.");
    "sort-ties": crashes_in_unstable_sort, Some(UnstableSort), Nothing;
    "handler-layouts": chooses_layouts_of_handlers, Some(HandlerCall),
        Refuse("Give the call plain arrays, and no tuple among its operands.");
    "negative-padding": misreads_windows, Some(NegativePadding), EDITABLE;
    "cropping-convolution": misreads_windows, Some(CroppingConvolution), EDITABLE;
    "reversed-window": misreads_windows, Some(ReversingConvolution), EDITABLE;
    "convolution-order": misreads_windows, Some(ReorderingConvolution), EDITABLE;
    "select-and-scatter": misreads_windows, Some(PaddedSelectAndScatter), Set(FlagOff("xla_cpu_use_fusion_emitters"));
    "nested-slices": merges_slices_unclamped, Some(NestedDynamicSlice), EDITABLE;
    "crossed-clamp": takes_bounds_as_ordered, Some(ClampBeforeMaximum), EDITABLE;
    "signed-zero": mistakes_zeros, Some(SignedZero), Nothing;
    "overlapping-update": overwrites_updates, Some(OverlappingUpdate), EDITABLE;
    "narrow-elements": mishandles_narrow_types, Some(NarrowElement), Set(PassOff("reshape-mover"));
    "narrow-popcnt": mishandles_narrow_types, Some(NarrowPopulationCount), EDITABLE;
    "widening-product": mishandles_narrow_types, Some(WideningProduct), Nothing;
    "boolean-arithmetic": mishandles_narrow_types, Some(BooleanArithmetic), EDITABLE;
}
