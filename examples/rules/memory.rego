# A ceiling on each task's memory in production.
package memory

ceiling_mb := 4096

deny contains {
	"msg": sprintf("the task `%s` asks for %d MB, and production allows %d MB", [task.Name, megabytes, ceiling_mb]),
	"hint": sprintf("Lower `%s`, or spread the work over more allocations.", [setting]),
	"group": group.Name,
	"task": task.Name,
	"setting": sprintf("resources.%s", [setting]),
} if {
	input.env == "production"
	some group in input.job.TaskGroups
	some task in group.Tasks
	some setting, key in {"memory": "MemoryMB", "memory_max": "MemoryMaxMB"}
	megabytes := task.Resources[key]

	# A hidden number is a text, and Rego sorts every text above every number.
	is_number(megabytes)
	megabytes > ceiling_mb
}
