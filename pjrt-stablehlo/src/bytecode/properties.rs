//! The properties of operations. Bytecode lists only their values, in the alphabetical order of their names.

use super::{Cursor, encode};
use crate::ir::AttributeId;

/// Returns the names of an operation's properties, with a `?` after those that are optional. An operation
/// that is not versioned has a list for each form that it has had.
fn layouts(dialect: &[u8], name: &[u8]) -> &'static [&'static str] {
    match (dialect, name) {
        (b"builtin", b"module") => &["sym_name? sym_visibility?"],
        (b"sdy", b"mesh") => &["mesh sym_name", "mesh sym_name sym_visibility?"],
        (b"func", b"func") => &[
            "arg_attrs? function_type no_inline? res_attrs? sym_name sym_visibility? newer?",
            "arg_attrs? function_type no_inline? res_attrs? sym_name sym_visibility?",
            "arg_attrs? function_type res_attrs? sym_name sym_visibility?",
        ],
        (b"func", b"call") => &["arg_attrs? callee no_inline? res_attrs?", "callee no_inline?", "callee"],
        (b"stablehlo" | b"mhlo", _) => match name {
            b"all_gather" => &["all_gather_dim channel_handle? replica_groups use_global_device_ids?"],
            b"all_reduce" => &["channel_handle? replica_groups use_global_device_ids?"],
            b"all_to_all" => &["channel_handle? concat_dimension replica_groups split_count split_dimension"],
            b"collective_broadcast" => {
                &["channel_handle? replica_groups", "channel_handle? has_dynamic_root? replica_groups"]
            }
            b"collective_permute" => &["channel_handle? source_target_pairs"],
            b"cross-replica-sum" => &["replica_groups"],
            b"reduce_scatter" => &["channel_handle? replica_groups scatter_dimension use_global_device_ids?"],
            b"composite" => &["composite_attributes? decomposition name version?"],
            b"fft" => &["fft_length fft_type"],
            b"compare" => &["compare_type? comparison_direction"],
            b"convolution" => {
                &["batch_group_count dimension_numbers feature_group_count lhs_dilation? padding? \
                 precision_config? rhs_dilation? window_reversal? window_strides?"]
            }
            b"pad" => &["edge_padding_high edge_padding_low interior_padding"],
            b"reduce" => &["dimensions"],
            b"reduce_window" => {
                &["base_dilations? padding? window_dilations? window_dimensions window_strides?"]
            }
            b"select_and_scatter" => &["padding? window_dimensions? window_strides?"],
            b"constant" => &["value"],
            b"send" | b"recv" => {
                &["channel_handle is_host_transfer? source_target_pairs?", "channel_handle is_host_transfer?"]
            }
            b"sort" => &["dimension? is_stable?"],
            b"custom_call" => &[
                "api_version? backend_config? call_target_name called_computations? has_side_effect? \
                 operand_layouts? output_operand_aliases? result_layouts?",
                "api_version? backend_config? call_target_name called_computations? has_side_effect? \
                 operand_layouts? output_operand_aliases? result_layouts? result_tilings?",
            ],
            _ => &[],
        },
        (b"vhlo", _) => match name {
            b"func_v1" => &["arg_attrs function_type res_attrs sym_name sym_visibility"],
            b"call_v1" => &["callee"],
            b"constant_v1" => &["value"],
            b"all_gather_v1" | b"all_gather_v2" => {
                &["all_gather_dim channel_id replica_groups use_global_device_ids"]
            }
            b"all_reduce_v1" | b"all_reduce_v2" => &["channel_id replica_groups use_global_device_ids"],
            b"all_to_all_v1" | b"all_to_all_v2" => {
                &["channel_id concat_dimension replica_groups split_count split_dimension"]
            }
            b"collective_broadcast_v1" => &["channel_id replica_groups"],
            b"collective_broadcast_v2" => &["channel_id has_dynamic_root replica_groups"],
            b"collective_permute_v1" => &["channel_id source_target_pairs"],
            b"cross-replica-sum_v1" => &["replica_groups"],
            b"reduce_scatter_v1" => &["channel_id replica_groups scatter_dimension use_global_device_ids"],
            b"composite_v1" | b"composite_v2" => &["composite_attributes decomposition name version"],
            b"send_v1" | b"recv_v1" => &["channel_id channel_type is_host_transfer"],
            b"send_v2" | b"recv_v2" => &["channel_id channel_type is_host_transfer source_target_pairs"],
            b"compare_v1" => &["compare_type comparison_direction"],
            b"convolution_v1" => {
                &["batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
                 input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
                 kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
                 output_spatial_dimensions padding precision_config rhs_dilation window_reversal window_strides"]
            }
            b"pad_v1" => &["edge_padding_high edge_padding_low interior_padding"],
            b"reduce_v1" => &["dimensions"],
            b"reduce_window_v1" => {
                &["base_dilations padding window_dilations window_dimensions window_strides"]
            }
            b"select_and_scatter_v1" => &["padding window_dimensions window_strides"],
            b"fft_v1" => &["fft_length fft_type"],
            b"sort_v1" => &["dimension is_stable"],
            b"custom_call_v1" => {
                &["api_version backend_config call_target_name called_computations has_side_effect \
                                    operand_layouts output_operand_aliases result_layouts"]
            }
            b"custom_call_v2" => {
                &["api_version backend_config call_target_name called_computations has_side_effect \
                                    operand_layouts output_operand_aliases result_layouts result_tilings"]
            }
            _ => &[],
        },
        _ => &[],
    }
}

/// A property's name, whether it is optional, and its value.
pub(super) struct Property {
    pub name: &'static str,
    is_optional: bool,
    pub value: Option<AttributeId>,
}

/// Decodes an operation's properties, by the first layout that takes all their bytes.
pub(super) fn decode(dialect: &[u8], name: &[u8], encoded: Cursor<'_>) -> Option<Vec<Property>> {
    layouts(dialect, name).iter().find_map(|layout| {
        let mut cursor = encoded;
        let property = |spelling: &'static str| {
            let (name, is_optional) = (spelling.trim_end_matches('?'), spelling.ends_with('?'));
            let (value, is_present) = if is_optional { cursor.flagged()? } else { (cursor.number()?, true) };
            Some(Property { name, is_optional, value: is_present.then_some(value) })
        };
        layout.split(' ').map(property).collect::<Option<_>>().filter(|_| cursor.rest().is_empty())
    })
}

/// The reverse of [`decode`].
pub(super) fn to_bytes(properties: &[Property]) -> Vec<u8> {
    let number = |property: &Property| {
        property.value.map_or(0, |value| if property.is_optional { value << 1 | 1 } else { value })
    };
    properties.iter().map(number).flat_map(encode).collect()
}
