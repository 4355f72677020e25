package kube

import "k8s.io/apimachinery/pkg/runtime/schema"

// Kind is a type of object.
type Kind struct {
	schema.GroupVersionResource
	// Name is Kubernetes' name for it, and Noun is Harvester's.
	Name, Noun string
	Namespaced bool
}

func kind(group, version, resource, name, noun string, namespaced bool) Kind {
	return Kind{schema.GroupVersionResource{Group: group, Version: version, Resource: resource}, name, noun, namespaced}
}

// The kinds that Drover reads or writes.
var (
	VM             = kind("kubevirt.io", "v1", "virtualmachines", "VirtualMachine", "VM", true)
	Instance       = kind("kubevirt.io", "v1", "virtualmachineinstances", "VirtualMachineInstance", "VM instance", true)
	Image          = kind("harvesterhci.io", "v1beta1", "virtualmachineimages", "VirtualMachineImage", "image", true)
	Key            = kind("harvesterhci.io", "v1beta1", "keypairs", "KeyPair", "SSH key", true)
	Backup         = kind("harvesterhci.io", "v1beta1", "virtualmachinebackups", "VirtualMachineBackup", "snapshot", true)
	ClusterNetwork = kind("network.harvesterhci.io", "v1beta1", "clusternetworks", "ClusterNetwork", "cluster network", false)
	VLANConfig     = kind("network.harvesterhci.io", "v1beta1", "vlanconfigs", "VlanConfig", "VLAN config", false)
	Network        = kind("k8s.cni.cncf.io", "v1", "network-attachment-definitions", "NetworkAttachmentDefinition", "network", true)
	StorageClass   = kind("storage.k8s.io", "v1", "storageclasses", "StorageClass", "storage class", false)
	Volume         = kind("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", "volume", true)
	Secret         = kind("", "v1", "secrets", "Secret", "secret", true)
	Namespace      = kind("", "v1", "namespaces", "Namespace", "namespace", false)
	Host           = kind("", "v1", "nodes", "Node", "host", false)

	accessReview = kind("authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview", "access review", false)
)

// New is an object of this kind, with an id and the given top-level fields.
func (k Kind) New(id string, fields Object) Object {
	o := Object{"apiVersion": k.GroupVersion().String(), "kind": k.Name}
	namespace, name := Split(id)
	o.Set("metadata.name", name)
	if namespace != "" {
		o.Set("metadata.namespace", namespace)
	}
	for path, value := range fields {
		o.Set(path, value)
	}
	return o
}

// Title names an object in a plan or a message.
func (k Kind) Title(id string) string { return k.Noun + " " + id }
