/* Drivers that were built against an earlier header depend on every number here. Lines are
 * only ever added, and the size of a struct that starts with struct_size is not pinned. */

#include "abi/berth_driver.h"

#define AT(type, member, offset) \
  _Static_assert(offsetof(type, member) == (offset), #type "." #member " has moved")
#define FROZEN(type, size) _Static_assert(sizeof(type) == (size), #type " has another size")
#define IS(name, value) _Static_assert((name) == (value), #name " has another value")

AT(berth_error, message, 0);
FROZEN(berth_error, 512);

AT(berth_tensor, type, 0);
AT(berth_tensor, rank, 4);
AT(berth_tensor, dimensions, 8);
FROZEN(berth_tensor, 24);

AT(berth_operand, space, 0);
AT(berth_operand, reserved, 4);
AT(berth_operand, location, 8);
AT(berth_operand, tensor, 16);
FROZEN(berth_operand, 40);

AT(berth_command, op, 8);
AT(berth_command, operand_count, 12);
AT(berth_command, operands, 16);
AT(berth_command, attribute_count, 24);
AT(berth_command, attributes, 32);
AT(berth_command, result_mask, 40);
AT(berth_command, list_count, 44);
AT(berth_command, lists, 48);

AT(berth_list, values, 0);
AT(berth_list, count, 8);
FROZEN(berth_list, 16);

AT(berth_span, memory, 0);
AT(berth_span, offset, 8);
AT(berth_span, size, 16);
FROZEN(berth_span, 24);

AT(berth_completion, job_id, 8);
AT(berth_completion, status, 16);
AT(berth_completion, chip, 20);
AT(berth_completion, message, 24);
AT(berth_completion, upload_ns, 32);
AT(berth_completion, compute_ns, 40);
AT(berth_completion, download_ns, 48);
AT(berth_completion, modelled_ns, 56);

AT(berth_option, key, 0);
AT(berth_option, value, 8);
FROZEN(berth_option, 16);

AT(berth_open_args, options, 8);
AT(berth_open_args, option_count, 16);
AT(berth_open_args, host_threads, 20);
AT(berth_open_args, on_completion, 24);
AT(berth_open_args, context, 32);

AT(berth_driver_info, name, 8);
AT(berth_driver_info, version, 40);
AT(berth_driver_info, device_count, 104);
AT(berth_driver_info, chip_count, 108);
AT(berth_driver_info, deterministic, 112);
AT(berth_driver_info, runs_native_programs, 116);

AT(berth_device_info, model, 8);
AT(berth_device_info, hardware_id, 136);
AT(berth_device_info, bus_address, 200);
AT(berth_device_info, firmware_version, 232);
AT(berth_device_info, numa_node, 296);

AT(berth_chip_info, device, 8);
AT(berth_chip_info, max_jobs_in_flight, 12);
AT(berth_chip_info, memory_bytes, 16);
AT(berth_chip_info, alignment, 24);
AT(berth_chip_info, link_group, 32);
AT(berth_chip_info, reset_groups, 36);
AT(berth_chip_info, max_allocation_bytes, 56);

AT(berth_memory_statistics, used_bytes, 8);
AT(berth_memory_statistics, allocation_count, 16);

AT(berth_tensor_rows, tensor, 8);
AT(berth_tensor_rows, first_row, 32);
AT(berth_tensor_rows, row_count, 40);
AT(berth_tensor_rows, data, 48);

AT(berth_host_range, address, 8);
AT(berth_host_range, size, 16);
AT(berth_host_range, descriptor, 24);

AT(berth_program_desc, name, 8);
AT(berth_program_desc, commands, 16);
AT(berth_program_desc, command_count, 24);
AT(berth_program_desc, native_binary, 32);
AT(berth_program_desc, native_binary_size, 40);
AT(berth_program_desc, workspace_bytes, 48);
AT(berth_program_desc, input_bytes, 56);
AT(berth_program_desc, output_bytes, 64);

AT(berth_program_size, workspace_bytes, 8);
AT(berth_program_size, code_bytes, 16);

AT(berth_transfer, host, 0);
AT(berth_transfer, host_offset, 8);
AT(berth_transfer, device, 16);
FROZEN(berth_transfer, 40);

AT(berth_plan_part, program, 8);
AT(berth_plan_part, parameters, 16);
AT(berth_plan_part, parameter_count, 24);
AT(berth_plan_part, kv, 32);
AT(berth_plan_part, kv_count, 40);
AT(berth_plan_part, kv_page_count, 44);
AT(berth_plan_part, workspace, 48);
AT(berth_plan_part, input, 72);
AT(berth_plan_part, output, 96);
AT(berth_plan_part, uploads, 120);
AT(berth_plan_part, upload_count, 128);
AT(berth_plan_part, downloads, 136);
AT(berth_plan_part, download_count, 144);

AT(berth_plan_desc, parts, 8);
AT(berth_plan_desc, part_count, 16);

AT(berth_job, id, 8);
AT(berth_job, plan, 16);

AT(berth_chip_health, status, 8);
AT(berth_chip_health, reason, 12);
AT(berth_chip_health, reset_level, 268);
AT(berth_chip_health, jobs_in_flight, 272);
AT(berth_chip_health, jobs_completed, 280);
AT(berth_chip_health, jobs_failed, 288);
AT(berth_chip_health, resets, 296);
AT(berth_chip_health, progress, 304);
AT(berth_chip_health, link_bytes, 312);
AT(berth_chip_health, link_ns, 320);
AT(berth_chip_health, submissions, 328);
AT(berth_chip_health, kernels_run, 336);
AT(berth_chip_health, corrected_memory_errors, 344);
AT(berth_chip_health, uncorrected_memory_errors, 352);
AT(berth_chip_health, temperature_celsius, 360);

AT(berth_faults_extension, inject, 8);

AT(berth_driver_api, abi_major, 8);
AT(berth_driver_api, open, 16);
AT(berth_driver_api, close, 24);
AT(berth_driver_api, get_driver_info, 32);
AT(berth_driver_api, get_device_info, 40);
AT(berth_driver_api, get_chip_info, 48);
AT(berth_driver_api, supports, 56);
AT(berth_driver_api, allocate, 64);
AT(berth_driver_api, free, 72);
AT(berth_driver_api, write, 80);
AT(berth_driver_api, read, 88);
AT(berth_driver_api, write_tensor, 96);
AT(berth_driver_api, get_memory_statistics, 104);
AT(berth_driver_api, register_host_memory, 112);
AT(berth_driver_api, unregister_host_memory, 120);
AT(berth_driver_api, measure_tensor, 128);
AT(berth_driver_api, measure_program, 136);
AT(berth_driver_api, load_program, 144);
AT(berth_driver_api, unload_program, 152);
AT(berth_driver_api, create_plan, 160);
AT(berth_driver_api, destroy_plan, 168);
AT(berth_driver_api, submit, 176);
AT(berth_driver_api, query_health, 184);
AT(berth_driver_api, reset, 192);
AT(berth_driver_api, get_extension, 200);
AT(berth_driver_api, supports_command, 208);

IS(BERTH_OK, 0);
IS(BERTH_INVALID_ARGUMENT, 1);
IS(BERTH_UNSUPPORTED, 2);
IS(BERTH_OUT_OF_MEMORY, 3);
IS(BERTH_UNAVAILABLE, 4);
IS(BERTH_COMPUTE_FAULT, 5);
IS(BERTH_DEVICE_LOST, 6);
IS(BERTH_ABORTED, 7);
IS(BERTH_INTERNAL, 8);
IS(BERTH_TYPE_F32, 1);
IS(BERTH_TYPE_F16, 2);
IS(BERTH_TYPE_BF16, 3);
IS(BERTH_TYPE_I32, 4);
IS(BERTH_TYPE_U8, 5);
IS(BERTH_TYPE_Q8_0, 6);
IS(BERTH_TYPE_Q4_0, 7);
IS(BERTH_SPACE_NONE, 0);
IS(BERTH_SPACE_PARAMETER, 1);
IS(BERTH_SPACE_KV, 2);
IS(BERTH_SPACE_WORKSPACE, 3);
IS(BERTH_SPACE_INPUT, 4);
IS(BERTH_SPACE_OUTPUT, 5);
IS(BERTH_OP_EMBED, 1);
IS(BERTH_OP_GATHER, 2);
IS(BERTH_OP_RMS_NORM, 3);
IS(BERTH_OP_LAYER_NORM, 4);
IS(BERTH_OP_MATMUL, 5);
IS(BERTH_OP_GATED_MATMUL, 6);
IS(BERTH_OP_STORE_KV, 7);
IS(BERTH_OP_PAGED_ATTENTION, 8);
IS(BERTH_OP_ALL_REDUCE_NORM, 9);
IS(BERTH_OP_ATTENTION, 10);
IS(BERTH_OP_POOL, 11);
IS(BERTH_OP_CONCAT, 12);
IS(BERTH_OP_ROUTE, 13);
IS(BERTH_OP_EXPERT_GATED_MATMUL, 14);
IS(BERTH_OP_EXPERT_MATMUL, 15);
IS(BERTH_OP_MIX, 16);
IS(BERTH_OP_ELEMENTWISE, 17);
IS(BERTH_OP_COPY, 18);
IS(BERTH_OP_CAST, 19);
IS(BERTH_OP_TAKE, 20);
IS(BERTH_OP_REDUCE, 21);
IS(BERTH_OP_SOFTMAX, 22);
IS(BERTH_OP_TOP_K, 23);
IS(BERTH_OP_RESIZE, 24);
IS(BERTH_OP_BATCH_MATMUL, 25);
IS(BERTH_OP_CONVOLUTION, 26);
IS(BERTH_OP_WINDOW_POOL, 27);
IS(BERTH_OP_DENSE_ATTENTION, 28);
IS(BERTH_TYPE_I8, 14);
IS(BERTH_TYPE_BOOL, 15);
IS(BERTH_TYPE_I64, 16);
IS(BERTH_SPACE_CONSTANT, 6);
IS(BERTH_FUNCTION_RELU, 24);
IS(BERTH_FUNCTION_QUANTIZE, 33);
IS(BERTH_FUNCTION_ADD, 34);
IS(BERTH_FUNCTION_SELECT, 50);
IS(BERTH_REDUCTION_MAXIMUM, 4);
IS(BERTH_CONVOLUTION_QUANTIZATION, 7);
IS(BERTH_DENSE_OUT, 6);
IS(BERTH_ROW_COUNT, 0);
IS(BERTH_EMBED_IDS, 1);
IS(BERTH_EMBED_TABLE, 2);
IS(BERTH_EMBED_ADDEND, 3);
IS(BERTH_EMBED_OUT, 4);
IS(BERTH_GATHER_IDS, 1);
IS(BERTH_GATHER_X, 2);
IS(BERTH_GATHER_OUT, 3);
IS(BERTH_NORM_X, 1);
IS(BERTH_NORM_WEIGHT, 2);
IS(BERTH_NORM_BIAS, 3);
IS(BERTH_NORM_OUT, 4);
IS(BERTH_MATMUL_X, 1);
IS(BERTH_MATMUL_WEIGHT, 2);
IS(BERTH_MATMUL_BIAS, 3);
IS(BERTH_MATMUL_RESIDUAL, 4);
IS(BERTH_MATMUL_OUT, 5);
IS(BERTH_GATED_X, 1);
IS(BERTH_GATED_GATE, 2);
IS(BERTH_GATED_GATE_BIAS, 3);
IS(BERTH_GATED_UP, 4);
IS(BERTH_GATED_UP_BIAS, 5);
IS(BERTH_GATED_OUT, 6);
IS(BERTH_STORE_QKV, 1);
IS(BERTH_STORE_POSITIONS, 2);
IS(BERTH_STORE_PAGES, 3);
IS(BERTH_STORE_KV, 4);
IS(BERTH_STORE_QUERY_NORM, 5);
IS(BERTH_STORE_KEY_NORM, 6);
IS(BERTH_STORE_ROTATION, 7);
IS(BERTH_STORE_QUERIES, 8);
IS(BERTH_PAGED_QUERIES, 1);
IS(BERTH_PAGED_POSITIONS, 2);
IS(BERTH_PAGED_PAGES, 3);
IS(BERTH_PAGED_KV, 4);
IS(BERTH_PAGED_OUT, 5);
IS(BERTH_REDUCE_PART, 1);
IS(BERTH_REDUCE_WEIGHT, 2);
IS(BERTH_REDUCE_BIAS, 3);
IS(BERTH_REDUCE_RESIDUAL, 4);
IS(BERTH_REDUCE_SUM, 5);
IS(BERTH_REDUCE_OUT, 6);
IS(BERTH_ATTENTION_QKV, 1);
IS(BERTH_ATTENTION_MASK, 2);
IS(BERTH_ATTENTION_OUT, 3);
IS(BERTH_POOL_X, 1);
IS(BERTH_POOL_MASK, 2);
IS(BERTH_POOL_OUT, 3);
IS(BERTH_ACTIVATION_NONE, 0);
IS(BERTH_ACTIVATION_SILU, 1);
IS(BERTH_ACTIVATION_GELU_TANH, 2);
IS(BERTH_ACTIVATION_GELU_ERF, 3);
IS(BERTH_ACTIVATION_RELU, 4);
IS(BERTH_RESET_COMPUTE_UNIT, 0);
IS(BERTH_RESET_CONFIGURATION, 1);
IS(BERTH_RESET_DOMAIN, 2);
IS(BERTH_RESET_WORKER, 3);
IS(BERTH_RESET_LEVEL_COUNT, 4);

/* It has passed if it compiles. */
int main(void) { return 0; }
