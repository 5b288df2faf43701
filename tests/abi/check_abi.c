/* Compares src/qnn/abi.h with the headers of a QAIRT SDK. It passes if it compiles:
 *
 *     cc -fsyntax-only -Isrc -I"$QNN_SDK_ROOT/include/QNN" -DWITH_SDK tests/abi/check_abi.c
 */
#include "qnn/abi.h"

#ifdef WITH_SDK
#include <HTP/QnnHtpContext.h>
#include <HTP/QnnHtpDevice.h>
#include <HTP/QnnHtpGraph.h>
#include <HTP/QnnHtpMem.h>
#include <HTP/QnnHtpSystemContext.h>
#include <QnnInterface.h>
#include <System/QnnSystemInterface.h>

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours " is not " #theirs)
#define SIZE(ours, theirs) SAME(sizeof(ours), sizeof(theirs))
#define PLACE(ours, member, theirs, their_member) SAME(offsetof(ours, member), offsetof(theirs, their_member))
#define CALL(ours, theirs) PLACE(qnn_interface, ours, QnnInterface_t, QNN_INTERFACE_VER_NAME.theirs)
#define SYSTEM_CALL(ours, theirs) \
    PLACE(qnn_system_interface, ours, QnnSystemInterface_t, QNN_SYSTEM_INTERFACE_VER_NAME.theirs)

CALL(backend_create, backendCreate);
CALL(backend_build_id, backendGetBuildId);
CALL(package_register, backendRegisterOpPackage);
CALL(backend_validate, backendValidateOpConfig);
CALL(backend_free, backendFree);
CALL(context_create, contextCreate);
CALL(context_binary_size, contextGetBinarySize);
CALL(context_binary, contextGetBinary);
CALL(context_restore, contextCreateFromBinary);
CALL(context_free, contextFree);
CALL(graph_create, graphCreate);
CALL(graph_add, graphAddNode);
CALL(graph_finalize, graphFinalize);
CALL(graph_retrieve, graphRetrieve);
CALL(graph_execute, graphExecute);
CALL(tensor_create, tensorCreateGraphTensor);
CALL(log_create, logCreate);
CALL(log_free, logFree);
CALL(profile_create, profileCreate);
CALL(profile_events, profileGetEvents);
CALL(event_children, profileGetSubEvents);
CALL(event_read, profileGetEventData);
CALL(profile_free, profileFree);
CALL(memory_register, memRegister);
CALL(memory_deregister, memDeRegister);
CALL(platform_get, deviceGetPlatformInfo);
CALL(platform_free, deviceFreePlatformInfo);
CALL(power_interface, deviceGetInfrastructure);
CALL(device_create, deviceCreate);
CALL(device_free, deviceFree);
SYSTEM_CALL(reader_create, systemContextCreate);
SYSTEM_CALL(read_binary, systemContextGetBinaryInfo);
SYSTEM_CALL(reader_free, systemContextFree);

SAME(QNN_DTYPE(QNN_FLOAT, 16), QNN_DATATYPE_FLOAT_16);
SAME(QNN_DTYPE(QNN_UNSIGNED_FIXED, 8), QNN_DATATYPE_UFIXED_POINT_8);
SAME(QNN_DTYPE(QNN_SIGNED_FIXED, 32), QNN_DATATYPE_SFIXED_POINT_32);
SAME(QNN_DTYPE(QNN_BOOL, 8), QNN_DATATYPE_BOOL_8);
SAME(QNN_DTYPE(QNN_STRING, 8), QNN_DATATYPE_STRING);
SAME(QNN_PACKAGE_IS_REGISTERED, QNN_BACKEND_ERROR_OP_PACKAGE_DUPLICATE);
SAME(QNN_STATIC, QNN_TENSOR_TYPE_STATIC);
SAME(QNN_NARROW_PER_AXIS, QNN_QUANTIZATION_ENCODING_BW_AXIS_SCALE_OFFSET);
SAME(QNN_PER_FLOAT_BLOCK, QNN_QUANTIZATION_ENCODING_BW_FLOAT_BLOCK);
SAME(QNN_PER_BLOCK, QNN_QUANTIZATION_ENCODING_BLOCKWISE_EXPANSION);
SAME(QNN_DSP_RESTARTED, QNN_COMMON_ERROR_SYSTEM_COMMUNICATION);

SIZE(qnn_tensor, Qnn_Tensor_t);
PLACE(qnn_tensor, id, Qnn_Tensor_t, v1.id);
PLACE(qnn_tensor, dtype, Qnn_Tensor_t, v1.dataType);
PLACE(qnn_tensor, encoding.axis.channels, Qnn_Tensor_t, v1.quantizeParams.axisScaleOffsetEncoding.scaleOffset);
PLACE(qnn_tensor, encoding.narrow_axis.offsets, Qnn_Tensor_t, v1.quantizeParams.bwAxisScaleOffsetEncoding.offsets);
PLACE(qnn_tensor, dims, Qnn_Tensor_t, v1.dimensions);
PLACE(qnn_tensor, data_bytes, Qnn_Tensor_t, v1.clientBuf.dataSize);
PLACE(qnn_block_scales, multipliers, Qnn_BlockwiseExpansion_t, blocksScale8);
SIZE(qnn_param, Qnn_Param_t);
PLACE(qnn_param, scalar.bits, Qnn_Param_t, scalarParam.uint32Value);
SIZE(qnn_event, QnnProfile_EventData_t);
SIZE(qnn_op, Qnn_OpConfig_t);
PLACE(qnn_op, outputs, Qnn_OpConfig_t, v1.outputTensors);

PLACE(qnn_config, htp_option, QnnGraph_Config_t, customConfig);
PLACE(qnn_htp_graph_option, setting, QnnHtpGraph_CustomConfig_t, optimizationOption.floatValue);
PLACE(qnn_htp_context_option, spill.bytes, QnnHtpContext_CustomConfig_t, groupRegistration.maxSpillFillBuffer);
SAME(offsetof(QnnHtpDevice_CustomConfig_t, socModel) <= offsetof(qnn_htp_soc_option, aligned_soc_id), true);
PLACE(qnn_platform, devices, QnnDevice_PlatformInfo_t, v1.hwDevices);
PLACE(qnn_hardware, chip, QnnDevice_HardwareDeviceInfo_t, v1.deviceInfoExtension);
PLACE(qnn_htp_chip, vtcm_mb, QnnHtpDevice_DeviceInfoExtension_t, onChipDevice.vtcmSize);
PLACE(qnn_htp_chip, htp_version, QnnHtpDevice_DeviceInfoExtension_t, onChipDevice.arch);

PLACE(qnn_power_interface, vote, QnnHtpDevice_Infrastructure_t, perfInfra.setPowerConfig);
PLACE(qnn_power_option, clocks.wake_latency_us, QnnHtpPerfInfrastructure_PowerConfig_t, dcvsV3Config.sleepLatency);
PLACE(qnn_power_option, clocks.core.highest, QnnHtpPerfInfrastructure_PowerConfig_t, dcvsV3Config.coreVoltageCornerMax);
SIZE(qnn_memory, Qnn_MemDescriptor_t);
PLACE(qnn_memory, htp, Qnn_MemDescriptor_t, customInfo);
PLACE(qnn_htp_memory, offset, QnnMemHtp_Descriptor_t, sharedBufferConfig.offset);

SIZE(qnn_graph_info, QnnSystemContext_GraphInfo_t);
PLACE(qnn_graph_info, outputs, QnnSystemContext_GraphInfo_t, graphInfoV1.graphOutputs);
PLACE(qnn_graph_info, facts, QnnSystemContext_GraphInfo_t, graphInfoV3.graphBlobInfo);
PLACE(qnn_htp_graph_facts, spill_bytes, QnnHtpSystemContext_GraphBlobInfo_t,
      contextBinaryGraphBlobInfoV1.spillFillBufferSize);
PLACE(qnn_htp_context_facts, htp_version, QnnHtpSystemContext_ContextBlobInfo_t,
      contextBinaryContextBlobInfoV1.dspArch);
PLACE(qnn_binary_info, before_3.graphs, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV1.graphs);
PLACE(qnn_binary_info, before_3.graphs, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV2.graphs);
PLACE(qnn_binary_info, from_3.graphs, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV3.graphs);
PLACE(qnn_binary_info, from_3.facts, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV3.contextMetadata);
#endif
