package dns

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

const (
	forwardTimeout = 2 * time.Second
	// udpSize is the largest answer that is safe from fragmentation.
	udpSize = 1232
)

// SystemResolvers returns the servers in /etc/resolv.conf, as host:port.
func SystemResolvers() ([]string, error) {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil, err
	}
	var addresses []string
	for _, server := range config.Servers {
		addresses = append(addresses, net.JoinHostPort(server, config.Port))
	}
	return addresses, nil
}

// Server is one tenant's DNS.
type Server struct {
	// Resolvers answer for names outside the zone.
	Resolvers []string
	// Zone is nil while the tenant is not running, and then no query is answered.
	Zone atomic.Pointer[Zone]
	// IsDenied, if set, reports whether queries from a source address are refused.
	IsDenied atomic.Pointer[func(source netip.Addr) bool]
	limit    rate.Limiter
}

// SetRate has the queries past this many a second refused.
func (s *Server) SetRate(queries int) {
	if s.limit.Burst() != queries {
		s.limit.SetBurst(queries)
		s.limit.SetLimitAt(time.Now().Add(-time.Second), rate.Limit(queries))
	}
}

// Serve answers on both sockets until they are closed.
func (s *Server) Serve(ctx context.Context, udp net.PacketConn, tcp net.Listener) {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		defer utilruntime.HandleCrashWithContext(ctx)
		zone := s.Zone.Load()
		if zone == nil {
			return
		}
		if s.isDenied(w.RemoteAddr()) || !s.limit.Allow() {
			_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeRefused))
			return
		}
		size := dns.MaxMsgSize
		if w.LocalAddr().Network() == "udp" {
			size = dns.MinMsgSize
			if options := query.IsEdns0(); options != nil {
				size = min(int(options.UDPSize()), udpSize)
			}
		}
		reply := answer(ctx, zone, s.Resolvers, query)
		if query.IsEdns0() != nil {
			reply.SetEdns0(udpSize, false)
		}
		reply.Truncate(size)
		_ = w.WriteMsg(reply) // The client asks again.
	})
	for _, server := range []*dns.Server{{PacketConn: udp, UDPSize: udpSize, Handler: handler}, {Listener: tcp, Handler: handler}} {
		go func() {
			if err := server.ActivateAndServe(); err != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "DNS stopped")
			}
		}()
	}
}

func (s *Server) isDenied(source net.Addr) bool {
	isDenied := s.IsDenied.Load()
	if isDenied == nil {
		return false
	}
	parsed, err := netip.ParseAddrPort(source.String())
	return err != nil || (*isDenied)(parsed.Addr().Unmap())
}

// maxAliases ends a loop of ExternalName Services.
const maxAliases = 8

func answer(ctx context.Context, zone *Zone, resolvers []string, query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	question := query.Question[0] // The server refuses any other count.
	for range maxAliases {
		found, ours := zone.lookup(question)
		if !ours {
			forward(ctx, resolvers, question, reply)
			return reply
		}
		reply.Authoritative = true
		reply.Answer, reply.Extra = append(reply.Answer, found.records...), found.extra
		if found.alias == "" || question.Qtype == dns.TypeCNAME {
			if len(found.records) == 0 {
				reply.Ns = []dns.RR{zone.soa()}
			}
			if !found.exists {
				reply.Rcode = dns.RcodeNameError
			}
			return reply
		}
		question.Name = found.alias
	}
	reply.Answer, reply.Rcode = nil, dns.RcodeServerFailure
	return reply
}

func forward(ctx context.Context, resolvers []string, question dns.Question, reply *dns.Msg) {
	query := new(dns.Msg).SetQuestion(question.Name, question.Qtype).SetEdns0(udpSize, false)
	for _, resolver := range resolvers {
		theirs, _, err := (&dns.Client{Timeout: forwardTimeout}).ExchangeContext(ctx, query, resolver)
		if err == nil && theirs.Truncated {
			theirs, _, err = (&dns.Client{Net: "tcp", Timeout: forwardTimeout}).ExchangeContext(ctx, query, resolver)
		}
		if err != nil {
			continue
		}
		// An alias is an answer, whatever became of its target.
		if len(reply.Answer) == 0 {
			reply.Rcode, reply.Ns = theirs.Rcode, theirs.Ns
		}
		reply.Answer = append(reply.Answer, theirs.Answer...)
		return
	}
	if len(reply.Answer) == 0 {
		reply.Rcode = dns.RcodeServerFailure
	}
}
