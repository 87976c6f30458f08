package v1alpha1

// These are how the chart, the server and the command line find each other, in SystemNamespace.
const (
	// ServerName is the Helm release, its StatefulSet and its Service.
	ServerName = "sublet"
	// ServerPod is that StatefulSet's one pod.
	ServerPod = ServerName + "-0"
	// ServerLabel has ServerName, on that pod.
	ServerLabel = "app.kubernetes.io/name"
	// ServerPort takes every tenant's users, unless the server is told another.
	ServerPort = 8443

	// ServerSecret has the endpoint's certificate authority, as tls.crt and tls.key, and the next two.
	// Whoever reads it can back up and restore the server.
	ServerSecret = "sublet-server"
	// EndpointKey has the server's URL, or nothing if only a port-forward reaches it.
	EndpointKey = "endpoint"
	// TokenKey has the random bearer token of the server's own API.
	TokenKey = "token"

	// StoreKeySecret has the key that Secrets are encrypted with in the store.
	StoreKeySecret = "store-key"
	// BackupKeySecret has an age identity file in BackupKeyField. Its first key encrypts backups, and all decrypt.
	BackupKeySecret = "backup-key"
	// BackupKeyField is the one key of that Secret's data.
	BackupKeyField = "key"
	// ExportedKeyAnnotationPrefix and a key's ID name an annotation on that Secret, which says where the key was last saved.
	ExportedKeyAnnotationPrefix = "sublet.dev/exported-"
	// RestoringAnnotation keeps a Tenant stopped while its data is being replaced.
	RestoringAnnotation = "sublet.dev/restoring"
)
