"""Public encrypted-DNS services. Only names that serve DNS belong here, not their owners' web sites."""

# Each stands for itself alone, not for its subdomains.
NAMES = """
8888.google ada.openbld.net adblock.dns.mullvad.net adblock.doh.mullvad.net adblock.mydns.network
adult-filter-dns.cleanbrowsing.org all.dns.mullvad.net antivirus.bebasid.com anycast.censurfridns.dk
anycast.uncensoreddns.org base.dns.mullvad.net basic.rethinkdns.com blitz.ahadns.com child-noads.joindns4.eu
child.joindns4.eu clean.dnsforge.de cloudflare-dns.com common.dot.dns.yandex.net dns-doh.dnsforfamily.com
dns-dot.dnsforfamily.com dns-family.adguard.com dns-noads.wevpn.com dns-nosec.quad9.net dns-nyc.aaflalo.me
dns-unfiltered.adguard.com dns.aa.net.uk dns.aaflalo.me dns.adguard-dns.com dns.adguard.com dns.adguard.ru
dns.alidns.com dns.arapurayil.com dns.artikel10.org dns.bebasid.com dns.brahma.world dns.caliph.dev
dns.cfiec.net dns.circl.lu dns.cloudflare.com dns.cmrg.net dns.comss.one dns.containerpi.com dns.controld.com
dns.decloudus.com dns.digitale-gesellschaft.ch dns.digitalsize.net dns.dns-over-https.com dns.dnshome.de
dns.dnsoverhttps.net dns.dnswarden.com dns.east.comss.one dns.flatuslifir.is dns.google dns.google.com
dns.hostux.net dns.ipv6dns.com dns.kernel-error.de dns.levonet.sk dns.linkr.ninja dns.mullvad.net
dns.neutopia.org dns.nextdns.io dns.njal.la dns.opendns.com dns.osl.basekampen.net dns.oszx.co dns.pub
dns.pumplex.com dns.quad9.net dns.rabbitdns.org dns.rubyfish.cn dns.sb dns.seby.io dns.shaw.ca dns.silen.org
dns.sse.cisco.com dns.surfshark.com dns.surfsharkdns.com dns.switch.ch dns.t53.de dns.telekom.de
dns.therifleman.name dns.twnic.tw dns.umbrella.com dns.wevpn.com dns.wikimedia.org dns0.eu dns1.dnscrypt.ca
dns1.nextdns.io dns10.quad9.net dns11.quad9.net dns12.quad9.net dns13.quad9.net dns2.dnscrypt.ca
dns2.nextdns.io dns64.dns.google dns9.quad9.net dnses.alekberg.net dnsforge.de dnsnl.alekberg.net
dnsovertls.sinodun.com dnsovertls1.sinodun.com dnsovertls2.sinodun.com dnsovertls3.sinodun.com
dnsse.alekberg.net doh-01.spectrum.com doh-02.spectrum.com doh-2.seby.io doh-ch.blahdns.com doh-de.blahdns.com
doh-fi.blahdns.com doh-jp.blahdns.com doh-pure.onedns.net doh-sg.blahdns.com doh.360.cn doh.42l.fr
doh.applied-privacy.net doh.appliedprivacy.net doh.armadillodns.net doh.blahdns.com doh.bortzmeyer.fr
doh.captnemo.in doh.centraleu.pi-dns.com doh.cleanbrowsing.org doh.cox.net doh.crypto.sx doh.dns.apple.com
doh.dns.sb doh.dns.snopyta.org doh.dns4all.eu doh.dnsfilter.com doh.dnslify.com doh.dnswarden.com
doh.eastas.pi-dns.com doh.eastau.pi-dns.com doh.eastus.pi-dns.com doh.familyshield.opendns.com doh.ffmuc.net
doh.gslb2.xfinity.com doh.la.ahadns.net doh.li doh.libredns.gr doh.mullvad.net doh.netweaver.uk
doh.nl.ahadns.net doh.northeu.pi-dns.com doh.ny.ahadns.net doh.onedns.net doh.opendns.com doh.post-factum.tk
doh.powerdns.org doh.pub doh.qis.io doh.quickline.ch doh.safesurfer.io doh.sandbox.opendns.com doh.sb
doh.seby.io doh.securedns.eu doh.spectrum.com doh.this.web.id doh.tiar.app doh.tiarap.org doh.umbrella.com
doh.westus.pi-dns.com doh.xfinity.com dot-ch.blahdns.com dot-de.blahdns.com dot-fi.blahdns.com
dot-jp.blahdns.com dot-pure.onedns.net dot-sg.blahdns.com dot.360.cn dot.cox.net dot.dns4all.eu dot.ffmuc.net
dot.libredns.gr dot.onedns.net dot.pub dot.quickline.ch dot.sb dot.seby.io dot.securedns.eu dot.tiar.app
dot.tiarap.org dot.xfinity.com dot1.applied-privacy.net extended.dns.mullvad.net family-adblock.bebasid.com
family-filter-dns.cleanbrowsing.org family.adguard-dns.com family.canadianshield.cira.ca
family.dns.mullvad.net family.dot.dns.yandex.net familyshield.opendns.com fi.doh.dns.snopyta.org
fi.dot.dns.snopyta.org freedns.controld.com hard.dnsforge.de ibksturm.synology.me internetsehat.bebasid.com
jp.tiar.app jp.tiarap.org kaitain.restena.lu kids.dns0.eu max.rethinkdns.com noads.joindns4.eu ns0.fdn.fr
ns1.fdn.fr odvr.nic.cz one.one.one.one open.dns0.eu ordns.he.net pdns.faelix.net
private.canadianshield.cira.ca protected.canadianshield.cira.ca protective.joindns4.eu public.dns.iij.jp
rdns.faelix.net resolver.dnscrypt.info resolver.noaddns.com resolver1.dns.watch resolver2.dns.watch
ric.openbld.net router.comss.one safe.dot.dns.yandex.net safeservedns.com sandbox.opendns.com
secure.avastdns.com secure.dot.dns.yandex.net security-filter-dns.cleanbrowsing.org sky.rethinkdns.com
sm2.doh.pub uncensored.dnswarden.com unfiltered.adguard-dns.com unfiltered.joindns4.eu unicast.censurfridns.dk
unicast.uncensoreddns.org wikimedia-dns.org zero.dns0.eu
""".split()  # noqa: SIM905

_LABEL = r"(?!www$)[^.]+"
_SITE = r"[a-z]{2}-[a-z]{3}"  # a country and a city
# Domains under which a provider issues names to its resolvers, and the shape of what stands before them.
ISSUED = {
    "alidns.com": r"\d+(?:-[^.]+)?",  # an account
    "cloudflare-dns.com": _LABEL,  # a browser or a filter
    "cloudflare-gateway.com": r"(?!www$|proxy$)[^.]+",  # a location
    "d.adguard-dns.com": _LABEL,  # a device
    "dns.bebasid.com": _LABEL,
    "dns.controld.com": _LABEL,
    "dns.decloudus.com": _LABEL,
    "dns.dnswarden.com": _LABEL,
    "dns.nextdns.io": _LABEL,  # a browser, a profile, or a device and its profile
    "dns1.nextdns.io": _LABEL,
    "dns2.nextdns.io": _LABEL,
    "dnscry.pt": r"[a-z]{3}\d\d",  # an airport and a number
    "doh.pub": r"doh-[^.]+",
    "doh.sb": _SITE,
    "dot.pub": r"dot-[^.]+",
    "dot.sb": _SITE,
    "edge.nextdns.io": _LABEL,
    "freedns.controld.com": _LABEL,
    "max.rethinkdns.com": _LABEL,
    "mullvad.net": _SITE + r"-dns-\d+",
}

# These and their subdomains serve the web, although public lists name a domain above them.
NOT_RESOLVERS = ("proxy.cloudflare-gateway.com", "policy.public.dns.iij.jp")

_TARGET, _PROXY = "an oblivious DoH target", "an oblivious DoH relay"
OBLIVIOUS = {
    "odoh.cloudflare-dns.com": _TARGET,
    "odoh.crypto.sx": _TARGET,
    "odoh-nl.alekberg.net": _PROXY,
    "odoh-relay.edgecompute.app": _PROXY,
    "odoh-se.alekberg.net": _PROXY,
    "odoh1.surfdomeinen.nl": _PROXY,
}

RELAYS = dict.fromkeys(["mask.icloud.com", "mask-h2.icloud.com"], "iCloud Private Relay")

# The public names of ECH configurations: a client writes one in place of the name of the site that it wants.
ECH_COVERS = frozenset({"cloudflare-ech.com", "cloudflare-esni.com", "cover.defo.ie", "public.tls-ech.dev"})

# Addresses that do little but resolve.
ADDRESSES = """
1.0.0.1 1.0.0.2 1.0.0.3 1.1.1.1 1.1.1.2 1.1.1.3 1.12.12.12 8.8.4.4 8.8.8.8 9.9.9.9 9.9.9.10 9.9.9.11 9.9.9.12
45.11.45.11 45.90.28.0 45.90.30.0 68.105.28.11 68.105.28.12 74.82.42.42 75.75.75.75 75.75.76.76 76.76.2.0
76.76.2.11 76.76.2.22 76.76.10.0 77.88.8.1 77.88.8.2 77.88.8.3 77.88.8.7 77.88.8.8 77.88.8.88 86.54.11.1
86.54.11.11 86.54.11.12 86.54.11.13 86.54.11.100 86.54.11.200 86.54.11.201 86.54.11.211 86.54.11.212
86.54.11.213 94.140.14.14 94.140.14.15 94.140.14.140 94.140.14.141 94.140.15.15 94.140.15.16 101.101.101.101
104.16.248.249 104.16.249.249 109.236.119.2 109.236.120.2 119.29.29.29 120.53.53.53 146.112.41.2 146.112.41.3
149.112.112.9 149.112.112.10 149.112.112.11 149.112.112.12 149.112.112.112 149.112.121.10 149.112.121.20
149.112.121.30 149.112.122.10 149.112.122.20 149.112.122.30 162.159.36.1 162.159.46.1 162.159.61.3
162.159.61.4 172.64.41.3 172.64.41.4 176.103.130.130 176.103.130.131 176.103.130.132 176.103.130.134
185.43.135.1 185.71.138.138 185.222.222.222 185.228.168.9 185.228.168.10 185.228.168.168 185.228.169.9
185.228.169.11 185.228.169.168 185.253.5.0 193.17.47.1 193.110.81.0 194.242.2.2 194.242.2.3 194.242.2.4
194.242.2.5 194.242.2.6 194.242.2.9 208.67.220.123 208.67.220.220 208.67.222.123 208.67.222.222 209.18.47.61
209.18.47.62 212.60.61.246 212.60.63.246 223.5.5.5 223.6.6.6 2001:558:feed::1 2001:558:feed::2 2001:578:3f::30
2001:67c:930::1 2001:148f:fffe::1 2001:148f:ffff::1 2001:1998:f00:1::1 2001:1998:f00:2::1 2001:1a88:10:ffff::1
2001:1a88:10:ffff::2 2001:4860:4860::64 2001:4860:4860::6464 2001:4860:4860::8844 2001:4860:4860::8888
2400:3200::1 2400:3200:baba::1 2606:1a40:: 2606:1a40:1:: 2606:4700::6810:f8f9 2606:4700::6810:f9f9
2606:4700:4700::1001 2606:4700:4700::1002 2606:4700:4700::1003 2606:4700:4700::1111 2606:4700:4700::1112
2606:4700:4700::1113 2620:fe::9 2620:fe::10 2620:fe::11 2620:fe::fe 2620:fe::fe:9 2620:fe::fe:10
2620:fe::fe:11 2620:10a:80bb::10 2620:10a:80bb::20 2620:10a:80bb::30 2620:10a:80bc::10 2620:10a:80bc::20
2620:10a:80bc::30 2620:119:35::35 2620:119:35::123 2620:119:53::53 2620:119:53::123 2803:f800:53::3
2803:f800:53::4 2a02:6b8::feed:ff 2a02:6b8::feed:a11 2a02:6b8::feed:bad 2a02:6b8:0:1::feed:ff
2a02:6b8:0:1::feed:a11 2a02:6b8:0:1::feed:bad 2a02:6ca3:0:1::2 2a02:6ca3:0:2::2 2a06:98c1:52::3
2a06:98c1:52::4 2a07:e340::2 2a09:: 2a0d:2a00:1:: 2a0d:2a00:1::1 2a0d:2a00:1::2 2a0d:2a00:2:: 2a0d:2a00:2::1
2a0d:2a00:2::2 2a10:50c0::1:ff 2a10:50c0::2:ff 2a10:50c0::ad1:ff 2a10:50c0::ad2:ff 2a10:50c0::bad1:ff
2a10:50c0::bad2:ff 2a11:: 2a13:1001::86:54:11:1 2a13:1001::86:54:11:11 2a13:1001::86:54:11:12
2a13:1001::86:54:11:13 2a13:1001::86:54:11:100 2a13:1001::86:54:11:200 2a13:1001::86:54:11:201
2a13:1001::86:54:11:211 2a13:1001::86:54:11:212 2a13:1001::86:54:11:213
""".split()  # noqa: SIM905
