#include <tracefold/core/aten/properties.h>

#include <array>
#include <ranges>
#include <unordered_map>

namespace tracefold {
namespace {

using enum Property;

struct Row {
  Property property;
  std::string_view names;  // `view.dtype` is that overload alone, and `where.` the one without a name.
};

// Exports respell ops when they are decomposed, `to` as `_to_copy` for one, so a row lists every spelling.
// clang-format off
constexpr std::array kRows{
    Row{Impure,
        "is_grad_enabled wait grad pop popitem setdefault"},
    Row{RandomInTraining,
        "scaled_dot_product_attention _scaled_dot_product_attention_math "
        "_scaled_dot_product_flash_attention_for_cpu lstm gru rnn_tanh rnn_relu"},
    Row{UpdatesStatistics,
        "batch_norm native_batch_norm _batch_norm_impl_index cudnn_batch_norm miopen_batch_norm instance_norm"},
    Row{MarksAliases,
        "_convolution _convolution_mode conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d "
        "linear matmul batch_norm layer_norm group_norm instance_norm softmax log_softmax "
        "scaled_dot_product_attention prelu pad max_pool1d max_pool2d max_pool3d avg_pool1d adaptive_avg_pool1d "
        "adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d upsample_nearest1d upsample_nearest2d "
        "upsample_nearest3d upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d relu6 "
        "selu concat concatenate where max min std var norm linalg_norm outer argsort grid_sampler "
        "cosine_similarity lstm gru repeat_interleave tile one_hot size __and__ __or__ __xor__ multiply divide "
        "subtract true_divide rms_norm _weight_norm embedding_bag lstm_cell gru_cell rnn_tanh rnn_relu rnn_tanh_cell "
        "rnn_relu_cell"},
    Row{ReturnsNew, "tracefold::cached_attention"},
    Row{HidesAliases,
        "_unsafe_view unsafe_split unsafe_split_with_sizes unsafe_chunk lift conj_physical dequantize set "
        "positive"},
    Row{Discontinuous,
        "floor ceil round special_round trunc fix frac frexp sign sgn signbit copysign fmod remainder "
        "floor_divide floordiv eq ne lt le gt ge less less_equal greater greater_equal not_equal equal isclose "
        "allclose isin Int IntImplicit Float FloatImplicit Bool item _local_scalar_dense ScalarImplicit "
        "is_nonzero nonzero nonzero_numpy nonzero_static argwhere where. count_nonzero any all logical_not "
        "logical_and logical_or logical_xor bucketize searchsorted histc histogram histogramdd heaviside "
        "threshold hardshrink mode unique_consecutive unique_dim _unique _unique2 arange range view.dtype "
        "view_copy.dtype prim::tolist"},
    Row{Ranks,
        "argmax argmin argsort sort topk kthvalue mode max.dim min.dim median.dim nanmedian.dim cummax cummin "
        "max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool1d "
        "adaptive_max_pool2d adaptive_max_pool3d fractional_max_pool2d fractional_max_pool3d"},
    Row{Subtracts,
        "sub subtract rsub diff gradient var std var_mean std_mean dist cdist _cdist_forward pdist _pdist_forward "
        "pairwise_distance mse_loss l1_loss unique_consecutive unique_dim _unique _unique2"},
    Row{Converts,
        "to _to_copy type_as copy _copy_from fill index_put _index_put_impl_ _unsafe_index_put slice_scatter "
        "select_scatter diagonal_scatter as_strided_scatter"},
    Row{Divides,
        "div divide true_divide"},
    Row{Singular,
        "reciprocal sqrt rsqrt log log2 log10 logit special_logit xlogy special_xlogy special_entr "
        "pow.Tensor_Tensor float_power atan2 arctan2 addcdiv angle"},
    Row{Quantizes,
        "fake_quantize_per_tensor_affine fake_quantize_per_channel_affine "
        "fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask "
        "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams _fake_quantize_learnable_per_tensor_affine "
        "_fake_quantize_learnable_per_channel_affine fused_moving_avg_obs_fake_quant "
        "_fused_moving_avg_obs_fq_helper _fused_moving_avg_obs_fq_helper_functional quantize_per_tensor "
        "quantize_per_tensor_dynamic quantize_per_channel"},
    Row{ReadsLayout,
        "as_strided as_strided_copy as_strided_scatter stride sym_stride storage_offset sym_storage_offset "
        "is_contiguous is_strides_like_format is_non_overlapping_and_dense is_set_to _unsafe_view _reshape_alias "
        "_reshape_alias_copy view.dtype view_copy.dtype view_as_complex view_as_complex_copy resize resize_as set"},
    Row{PicksNearest,
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
        "_upsample_nearest_exact2d _upsample_nearest_exact3d"},
    Row{CopiesByLayout,
        "view view_as reshape reshape_as flatten ravel contiguous to"},
    Row{ReadsOnlyOptions,
        "new_zeros new_ones new_full new_empty"},
    Row{Multiplies,
        "linear bilinear matmul mm bmm addmm baddbmm addbmm mv addmv einsum tensordot convolution _convolution "
        "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d scaled_dot_product_attention "
        "_scaled_dot_product_flash_attention_for_cpu _native_multi_head_attention _transformer_encoder_layer_fwd "
        "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell mkldnn_rnn_layer _grouped_mm"},
    Row{TakesAnyLayout,
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
        "_upsample_nearest_exact2d _upsample_nearest_exact3d upsample_bilinear2d upsample_bicubic2d "
        "upsample_trilinear3d adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_avg_pool3d reflection_pad2d "
        "replication_pad2d pad channel_shuffle group_norm instance_norm roll stack "
        "cat index index_select gather embedding repeat matmul bmm baddbmm einsum scaled_dot_product_attention to "
        "_to_copy type_as where masked_fill copy index_copy index_put new_zeros new_ones new_full new_empty "
        "cumsum linalg_vector_norm norm var std var_mean"},
};
// clang-format on

const std::unordered_map<std::string, Properties>& table() {
  static const auto by_name = [] {
    std::unordered_map<std::string, Properties> all;
    for (const auto& [property, names] : kRows) {
      for (const std::string& name : qualified_names(names)) all[name].set(static_cast<size_t>(property));
    }
    return all;
  }();
  return by_name;
}

}  // namespace

Properties properties_of(std::string_view name, std::string_view overload) {
  const bool is_in_place = name.ends_with('_') && !name.ends_with("__");
  Properties properties;
  for (const std::string_view op : {name, name.substr(0, name.size() - (is_in_place ? 1 : 0))}) {
    for (const std::string& key : {std::string(op), std::string(op) + "." + std::string(overload)}) {
      if (const auto found = table().find(key); found != table().end()) properties |= found->second;
    }
  }
  return properties;
}

std::vector<std::string> qualified_names(std::string_view words) {
  std::vector<std::string> names;
  for (const auto letters : std::views::split(words, ' ')) {
    const std::string word(letters.begin(), letters.end());
    names.push_back(word.find("::") == std::string::npos ? "aten::" + word : word);
  }
  return names;
}

std::vector<std::string> names_with_properties() {
  const auto names = std::views::keys(table());
  return {names.begin(), names.end()};
}

}  // namespace tracefold
