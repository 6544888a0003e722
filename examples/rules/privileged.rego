# No privileged task.
package privileged

deny contains {
	"msg": sprintf("the task `%s` is privileged, which makes it root on its node", [task.Name]),
	"hint": "Remove `privileged`, and grant only what the task needs with `cap_add` or `devices`.",
	"group": group.Name,
	"task": task.Name,
	"setting": "config.privileged",
} if {
	some group in input.job.TaskGroups
	some task in group.Tasks

	# A driver takes these texts for true too. A hidden value is none of them.
	task.Config.privileged in {true, "true", "1"}
}
