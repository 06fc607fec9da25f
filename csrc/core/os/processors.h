// What the system lets this process use of the machine's processors.
#pragma once

namespace duskdet {

// At least 1, and within both the affinity mask and the quota of a container or a job.
int usable_processor_count();

// Linux faults on AMX instructions until a process has asked for their registers. False if they may not be
// used, whether or not the processor has them.
bool request_amx_permission();

// Only the system can tell. False on another architecture.
bool has_arm_dot_product();

}  // namespace duskdet
