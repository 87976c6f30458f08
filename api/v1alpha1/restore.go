package v1alpha1

const (
	// ConditionVolumesAvailable is false while a claim in the tenant is Lost, and absent otherwise.
	ConditionVolumesAvailable = "VolumesAvailable"
	// ReasonClaimsLost is the reason of that condition, whose message names the claims.
	ReasonClaimsLost = "ClaimsLost"
	// ConditionPaused is true while the tenant is stopped for a copy of its volumes, and absent otherwise.
	ConditionPaused = "Paused"
)
