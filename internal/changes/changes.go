// Package changes lets one function hear all of an informer's events. It imports no other Sublet package.
package changes

import (
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Handler calls changed with nil for the side that does not exist.
func Handler(changed func(before, after client.Object)) cache.ResourceEventHandler {
	as := func(item any) client.Object {
		if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = tombstone.Obj
		}
		return item.(client.Object)
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(after any) { changed(nil, as(after)) },
		UpdateFunc: func(before, after any) { changed(as(before), as(after)) },
		DeleteFunc: func(before any) { changed(as(before), nil) },
	}
}
