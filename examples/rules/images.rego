# No floating tag: the same commit must always run the same image.
package images

floating := {"latest", "stable", "main", "master", "edge", "nightly"}

deny contains {
	"msg": sprintf("the tag of `%s` floats, so a restart can run other code than this deploy did", [image]),
	"hint": "Name a version, or add the image's digest.",
	"group": group.Name,
	"task": task.Name,
	"setting": "config.image",
} if {
	some group in input.job.TaskGroups
	some task in group.Tasks
	task.Driver in {"docker", "podman"}
	image := task.Config.image
	is_string(image)

	# A secret, or a value that only the node has, could hold the tag.
	not contains(image, "(hidden)")
	not contains(image, "${")

	not regex.match(`@|^(oci|docker)-archive:`, image)
	tag(image) in floating
}

# A colon before the last slash belongs to the registry's port.
tag(image) := found[0][1] if {
	found := regex.find_all_string_submatch_n(`:([^:/]+)$`, image, 1)
} else := "latest"
