package dns

import (
	"net"
	"testing"

	"github.com/miekg/dns"
	"k8s.io/client-go/tools/cache"
)

func TestOnlyOutsideNamesAreForwarded(t *testing.T) {
	socket, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	go func() {
		_ = dns.ActivateAndServe(nil, socket, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{&dns.TXT{Hdr: header(query.Question[0].Name, dns.TypeTXT), Txt: []string{"from the host"}}}
			_ = w.WriteMsg(reply)
		}))
	}()
	empty := func() cache.Indexer { return cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{}) }
	zone, err := NewZone("team.example", empty(), empty(), empty())
	if err != nil {
		t.Fatal(err)
	}
	for name, forwarded := range map[string]bool{
		"example.com.":                          true,
		"1.1.1.1.in-addr.arpa.":                 true,
		"web.default.svc.team.example.":         false,
		"kubernetes.default.svc.cluster.local.": false,
		"1.0.96.10.in-addr.arpa.":               false,
	} {
		reply := answer(t.Context(), zone, []string{socket.LocalAddr().String()}, new(dns.Msg).SetQuestion(name, dns.TypeTXT))
		if forwarded != (len(reply.Answer) == 1) || forwarded == (reply.Rcode == dns.RcodeNameError) {
			t.Errorf("%s: got %v", name, reply)
		}
	}
}
