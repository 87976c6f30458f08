package dns

import (
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// ttl is short, since pods come and go.
const ttl = 5

// Zone is one tenant's names.
type Zone struct {
	domain     string
	namespaces cache.Store
	services   cache.Indexer
	slices     cache.Indexer
	// host has the addresses of the host's Services that the admin has opened, by NAMESPACE/NAME.
	host atomic.Pointer[map[string][]netip.Addr]
}

// SetHostServices has the zone answer for NAME.NAMESPACE.host, from addresses by NAMESPACE/NAME.
func (z *Zone) SetHostServices(addresses map[string][]netip.Addr) { z.host.Store(&addresses) }

func (z *Zone) hostService(question dns.Question, key string) result {
	var records []dns.RR
	for _, address := range ptr.Deref(z.host.Load(), nil)[key] {
		records = append(records, addressRecord(question.Name, address))
	}
	return only(question, records...)
}

// NewZone serves domain from a tenant's Namespaces, Services and EndpointSlices.
func NewZone(domain string, namespaces cache.Store, services, slices cache.Indexer) (*Zone, error) {
	z := &Zone{
		domain:     dns.Fqdn(domain),
		namespaces: namespaces,
		services:   services,
		slices:     slices,
	}
	return z, z.addIndexes()
}

type result struct {
	// exists says that the name does, with or without records of the type asked for.
	exists         bool
	records, extra []dns.RR
	alias          string
}

// lookup reports whether the question is the zone's to answer. That includes what
// the host's DNS would answer with other tenants' names.
func (z *Zone) lookup(question dns.Question) (found result, ours bool) {
	name := strings.ToLower(question.Name)
	if address, ok := reversed(name); ok {
		found = z.pointers(question, address)
		return found, found.exists || !address.IsGlobalUnicast() || address.IsPrivate() || netip.MustParsePrefix("100.64.0.0/10").Contains(address)
	}
	if !dns.IsSubDomain(z.domain, name) {
		return result{}, dns.IsSubDomain("cluster.local.", name)
	}
	labels := dns.SplitDomainName(name)
	labels = labels[:len(labels)-dns.CountLabel(z.domain)]
	slices.Reverse(labels)
	switch {
	case len(labels) == 0:
		return only(question, z.soa()), true
	case len(labels) == 1 && labels[0] == "dns-version":
		return only(question, &dns.TXT{Hdr: header(question.Name, dns.TypeTXT), Txt: []string{"1.1.0"}}), true
	case labels[0] == "host":
		return z.hostService(question, strings.Join(labels[1:], "/")), true
	case labels[0] != "svc" && labels[0] != "pod":
		return result{}, true
	case len(labels) == 1:
		return result{exists: true}, true
	}
	if _, exists, _ := z.namespaces.GetByKey(labels[1]); !exists || len(labels) == 2 {
		return result{exists: exists}, true
	}
	if labels[0] == "pod" {
		if address, ok := undashed(labels[2]); ok && len(labels) == 3 {
			return only(question, addressRecord(question.Name, address)), true
		}
		return result{}, true
	}
	service, ok, _ := z.services.GetByKey(labels[1] + "/" + labels[2])
	if !ok {
		return result{}, true
	}
	return z.serviceRecords(question, service.(*corev1.Service), labels[3:]), true
}

func (z *Zone) soa() dns.RR {
	return &dns.SOA{
		Hdr: header(z.domain, dns.TypeSOA), Ns: "ns.dns." + z.domain, Mbox: "hostmaster." + z.domain,
		Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: ttl,
	}
}

// only keeps the records of the type asked for. The name exists if it has any at all.
func only(question dns.Question, records ...dns.RR) result {
	return result{exists: len(records) > 0, records: slices.DeleteFunc(records, func(record dns.RR) bool {
		return record.Header().Rrtype != question.Qtype && question.Qtype != dns.TypeANY
	})}
}

func header(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func addressRecord(name string, address netip.Addr) dns.RR {
	if address.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: address.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: address.AsSlice()}
}

func dashed(address netip.Addr) string {
	return strings.NewReplacer(".", "-", ":", "-").Replace(address.String())
}

func undashed(label string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(strings.ReplaceAll(label, "-", "."))
	if err != nil {
		address, err = netip.ParseAddr(strings.ReplaceAll(label, "-", ":"))
	}
	return address, err == nil
}

// reversed reads the address out of a name for a reverse lookup.
func reversed(name string) (netip.Addr, bool) {
	labels := dns.SplitDomainName(name)
	slices.Reverse(labels)
	var text string
	switch {
	case len(labels) == 6 && strings.HasSuffix(name, ".in-addr.arpa."):
		text = strings.Join(labels[2:], ".")
	case len(labels) == 34 && strings.HasSuffix(name, ".ip6.arpa."):
		for group := range slices.Chunk(labels[2:], 4) {
			text += ":" + strings.Join(group, "")
		}
		text = text[1:]
	}
	address, err := netip.ParseAddr(text)
	return address, err == nil
}
